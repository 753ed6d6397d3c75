//! The memory of a campaign: nights compressed to likelihood factors, and their archive.
