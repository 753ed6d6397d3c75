//! Gaussian processes, alone or as priors in a twin.
