"""The Stan programs, by name."""

# The parameters are unconstrained, so that the gradient is the one the other contenders compute.
GRADIENT = """
data {
  int K; int S; int T; int M;  // states, sequences, rows in each, transition matrices (1 or T)
  array[S] vector[T] y;
}
parameters { vector[K] mu; vector[K] sigma; vector[K] initial; array[M] matrix[K, K] transition; }
model {
  profile("likelihood") {
    for (s in 1:S) {
      matrix[K, T] log_emission;
      for (t in 1:T) for (k in 1:K) log_emission[k, t] = normal_lpdf(y[s, t] | mu[k], sigma[k]);
      if (M == 1) {
        target += hmm_marginal(log_emission, transition[1], initial);
      } else {  // hmm_marginal takes one matrix only
        row_vector[K] alpha = initial';
        for (t in 1:T) {
          if (t > 1) alpha *= transition[t - 1];
          alpha .*= exp(log_emission[:, t])';
          real total = sum(alpha);
          alpha /= total;
          target += log(total);
        }
      }
    }
  }
}
"""

GAUSSIAN = """
data { int K; int T; vector[T] y; }
parameters { simplex[K] initial; array[K] simplex[K] transition; vector[K] mu; vector<lower=0>[K] sigma; }
model {
  matrix[K, K] P;
  matrix[K, T] log_emission;
  for (k in 1:K) P[k] = transition[k]';
  for (t in 1:T) for (k in 1:K) log_emission[k, t] = normal_lpdf(y[t] | mu[k], sigma[k]);
  mu ~ normal(mean(y), 2 * sd(y));
  sigma ~ lognormal(log(sd(y) / 2), 1);
  target += hmm_marginal(log_emission, P, initial);
}
"""

POISSON = """
data { int K; int T; array[T] int y; }
parameters { simplex[K] initial; array[K] simplex[K] transition; positive_ordered[K] mu; }
model {
  matrix[K, K] P;
  matrix[K, T] log_emission;
  for (k in 1:K) P[k] = transition[k]';
  for (t in 1:T) for (k in 1:K) log_emission[k, t] = poisson_lpmf(y[t] | mu[k]);
  mu ~ lognormal(log(mean(y)), 1);
  target += hmm_marginal(log_emission, P, initial);
}
"""

# Three misread stages that only progress, and an exactly timed death. Equal gaps share an exponential.
CAV = """
data {
  int N; int G;
  vector[G] gaps;
  array[N] int gap;  // the entry of gaps that leads up to a row; 0 on a patient's first row
  array[N] int reading;
}
parameters {
  vector<lower=0>[5] rate;  // 1-2, 1-4, 2-3, 2-4, 3-4
  simplex[2] read1; simplex[3] read2; simplex[2] read3;
}
model {
  matrix[3, 3] Q = [[-rate[1] - rate[2], rate[1], 0], [0, -rate[3] - rate[4], rate[3]], [0, 0, -rate[5]]];
  vector[3] death = rate[{2, 4, 5}];
  array[3] row_vector[3] emission
    = {[read1[1], read2[1], 0], [read1[2], read2[2], read3[1]], [0, read2[3], read3[2]]};
  array[G] matrix[3, 3] P;
  row_vector[3] alpha;
  for (g in 1:G) P[g] = matrix_exp(Q * gaps[g]);
  rate ~ lognormal(-2, 1.5);
  for (n in 1:N) {
    if (gap[n] == 0) alpha = [1, 0, 0];
    else if (reading[n] == 4) target += log(alpha * P[gap[n]] * death);
    else {
      alpha = (alpha * P[gap[n]]) .* emission[reading[n]];
      if (n == N || gap[n + 1] == 0) target += log(sum(alpha));
    }
  }
}
"""

PROGRAMS = {"gradient": GRADIENT, "gaussian": GAUSSIAN, "poisson": POISSON, "cav": CAV}
