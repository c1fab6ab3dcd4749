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

# Two states, with our default priors. The last two rows of the effects are those of the moves.
_MULTILEVEL = """
data { int G; int T; int D; int centred; %(data)s }
parameters { vector<lower=0, upper=1>[2] leave; vector<lower=0>[D] spread; matrix[D, G] raw; %(parameters)s }
transformed parameters { matrix[D, G] effect = centred ? raw : diag_pre_multiply(spread, raw); }
model {
  leave ~ beta(0.5, 1);
  for (g in 1:G) {
    vector[2] p = inv_logit(logit(leave) + effect[(D - 1):D, g]);
    matrix[2, 2] P = [[1 - p[1], p[1]], [p[2], 1 - p[2]]];
    raw[:, g] ~ normal(0, centred ? spread : ones_vector(D));
    %(group)s
  }
  %(priors)s
}
"""

# The emissions are worked out once for each pattern of the four channels' codes.
COUPLES = _MULTILEVEL % {
    "data": "int M; matrix[10, M] codes; array[G, T] int pattern;",
    "parameters": "array[2, 2] simplex[3] voice; array[2, 2] simplex[2] look;",
    "group": """matrix[2, 10] log_p;
    for (who in 1:2) for (k in 1:2) {
      int at = 10 * (who - 1), column = 5 * (who - 1);
      log_p[k, (column + 1):(column + 3)] = log_softmax(log(voice[who, k]) + segment(effect[:, g], at + 3 * k - 2, 3))';
      log_p[k, (column + 4):(column + 5)] = log_softmax(log(look[who, k]) + segment(effect[:, g], at + 2 * k + 5, 2))';
    }
    matrix[2, M] table = log_p * codes;
    target += hmm_marginal(table[:, pattern[g]], P, [p[2], p[1]]' / sum(p));""",
    "priors": "spread ~ std_normal();",
}

DIARIES = _MULTILEVEL % {
    "data": "array[G, 3] row_vector[T] y; vector[3] centre; vector[3] reach; vector[D] unit;",
    "parameters": "simplex[2] initial; array[3] vector[2] mu; array[3] vector<lower=0>[2] sigma;",
    "group": """matrix[2, T] log_emission = rep_matrix(0, 2, T);
    for (i in 1:3) for (k in 1:2)
      log_emission[k] -= square(y[g, i] - (mu[i, k] + effect[2 * i + k - 2, g])) * (0.5 / square(sigma[i, k]))
        + log(sigma[i, k]);
    target += hmm_marginal(log_emission, P, initial);""",
    "priors": """spread ~ normal(0, unit);
  for (i in 1:3) { mu[i] ~ normal(centre[i], reach[i]); sigma[i] ~ normal(0, reach[i]); }""",
}

PROGRAMS = {"gradient": GRADIENT, "gaussian": GAUSSIAN, "poisson": POISSON, "cav": CAV}
PROGRAMS |= {"couples": COUPLES, "diaries": DIARIES}
