// One subject's sessions under the same three levels, with the sessions centred or not.
data {
  int subjects; // here, the sessions
  int trials;
  array[subjects, trials] int choice;
  array[subjects, trials] real reward;
  int centred;
}
transformed data {
  array[subjects, trials] int second;
  for (s in 1 : subjects) {
    for (t in 1 : trials) {
      second[s, t] = choice[s, t] - 1;
    }
  }
}
parameters {
  // The subject is known far better than the group, so the group departs from the subject.
  vector[2] own;
  vector<lower=0>[2] sigma;
  vector<offset=own, multiplier=sigma>[2] mu;
  vector<lower=0>[2] within;
  vector<offset=(centred ? 0 : own[1]), multiplier=(centred ? 1 : within[1])>[subjects] rate;
  vector<offset=(centred ? 0 : own[2]), multiplier=(centred ? 1 : within[2])>[subjects] steepness;
}
transformed parameters {
  vector[subjects] learning_rate = inv_logit(rate);
  vector[subjects] inverse_temperature = 100 * inv_logit(steepness);
}
model {
  mu[1] ~ normal(0, 1.5);
  target += gamma_lpdf(100 * inv_logit(mu[2]) | 1.5, 0.15) + log_inv_logit(mu[2])
            + log1m_inv_logit(mu[2]);
  sigma ~ normal(0, 1.05);
  within ~ normal(0, 1.05);
  own ~ normal(mu, sigma);
  rate ~ normal(own[1], within[1]);
  steepness ~ normal(own[2], within[2]);
  for (s in 1 : subjects) {
    array[trials] real gap;
    real alpha = learning_rate[s];
    real left = 0;
    real right = 0;
    for (t in 1 : trials) {
      gap[t] = right - left;
      if (second[s, t]) {
        right = fma(alpha, reward[s, t] - right, right);
      } else {
        left = fma(alpha, reward[s, t] - left, left);
      }
    }
    second[s] ~ bernoulli_logit(inverse_temperature[s] * to_vector(gap));
  }
}
