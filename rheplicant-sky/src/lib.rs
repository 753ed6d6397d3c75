//! Skies seen through beams: spherical harmonics, projectors, and map and beam files.
