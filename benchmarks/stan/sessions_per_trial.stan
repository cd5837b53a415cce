// The same three levels as they are usually written: non-centred, with a softmax for each trial.
data {
  int subjects; // here, the sessions
  int trials;
  array[subjects, trials] int choice;
  array[subjects, trials] real reward;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] sigma;
  vector<lower=0>[2] within;
  vector[2] own;
  matrix[subjects, 2] z;
}
transformed parameters {
  vector[subjects] learning_rate = inv_logit(mu[1] + sigma[1] * own[1] + within[1] * z[ : , 1]);
  vector[subjects] inverse_temperature
    = 100 * inv_logit(mu[2] + sigma[2] * own[2] + within[2] * z[ : , 2]);
}
model {
  mu[1] ~ normal(0, 1.5);
  target += gamma_lpdf(100 * inv_logit(mu[2]) | 1.5, 0.15) + log_inv_logit(mu[2])
            + log1m_inv_logit(mu[2]);
  sigma ~ normal(0, 1.05);
  within ~ normal(0, 1.05);
  own ~ std_normal();
  to_vector(z) ~ std_normal();
  for (s in 1 : subjects) {
    vector[2] q = rep_vector(0, 2);
    for (t in 1 : trials) {
      choice[s, t] ~ categorical_logit(inverse_temperature[s] * q);
      q[choice[s, t]] += learning_rate[s] * (reward[s, t] - q[choice[s, t]]);
    }
  }
}
