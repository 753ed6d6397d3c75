//! Priors for whole fields, and latent Gaussian models.
