// The delta rule with a softmax statement for each trial, and the default priors of rlmaps.
data {
  int subjects;
  int trials;
  array[subjects, trials] int choice;
  array[subjects, trials] real reward;
  vector[2] centre;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] sigma;
  matrix[subjects, 2] z;
}
transformed parameters {
  vector[subjects] learning_rate = inv_logit(mu[1] + sigma[1] * z[ : , 1]);
  vector[subjects] inverse_temperature = 100 * inv_logit(mu[2] + sigma[2] * z[ : , 2]);
}
model {
  mu ~ normal(centre, 1.5);
  sigma ~ normal(0, 1.05);
  to_vector(z) ~ std_normal();
  for (s in 1 : subjects) {
    vector[2] q = rep_vector(0, 2);
    for (t in 1 : trials) {
      choice[s, t] ~ categorical_logit(inverse_temperature[s] * q);
      q[choice[s, t]] += learning_rate[s] * (reward[s, t] - q[choice[s, t]]);
    }
  }
}
