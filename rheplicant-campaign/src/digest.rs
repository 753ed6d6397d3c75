//! Fingerprints. They are stored in archives, so they must never change.

use sha2::{Digest as _, Sha256};

/// A SHA-256 hash of numbers and bytes. It prints in hexadecimal.
#[derive(Clone, Default)]
pub struct Digest(Sha256);

impl Digest {
    /// Takes in bytes.
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.update(bytes);
        self
    }

    /// Takes in numbers, as little-endian float64. Every NaN is alike, and so are both zeros.
    pub fn numbers(mut self, values: &[f64]) -> Self {
        const NAN: u64 = 0x7ff8 << 48;
        let mut bytes = [[0; 8]; 512];
        for values in values.chunks(bytes.len()) {
            for (bytes, value) in bytes.iter_mut().zip(values) {
                *bytes = if value.is_nan() { NAN } else { (value + 0.0).to_bits() }.to_le_bytes();
            }
            self.0.update(bytes[..values.len()].as_flattened());
        }
        self
    }

    /// Takes in the rest of a file.
    pub fn read(mut self, mut file: impl std::io::Read) -> std::io::Result<Self> {
        std::io::copy(&mut file, &mut self.0).map(|_| self)
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.clone().finalize().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
