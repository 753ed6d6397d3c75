//! The m-modes of a drift scan (Shaw et al. 2014): `V_m = Σ_l conj(beam_lm) sky_lm`.

use burn::tensor::{IndexingUpdateOp, Tensor};
use rheplicant::math;
use rheplicant_compile::Error;
use rustfft::num_complex::Complex64;

use super::contract::{Channel, Form, Slot};
use crate::harmonics::Degrees;

/// The record holds the real and imaginary part of each mode.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MModes(pub Degrees);

impl Form for MModes {
    const IS_HEAVY: bool = false;

    fn width(&self, slot: Slot) -> usize {
        if slot == Slot::Record { 2 * (self.0.lmax + 1) } else { self.0.width() }
    }

    fn contract(&self, wanted: Slot, _: [bool; 2], channels: &mut [Channel]) {
        fn complex(values: &[f64]) -> impl Iterator<Item = Complex64> {
            values.as_chunks().0.iter().map(|&[re, im]| Complex64::new(re, im))
        }
        for ([a, b], out) in channels {
            for m in 0..=self.0.lmax {
                let degrees = self.0.column(m, m)..self.0.column(self.0.lmax, m) + 2;
                let a = complex(&a[degrees.clone()]);
                if wanted == Slot::Record {
                    let mode: Complex64 =
                        a.zip(complex(&b[degrees])).map(|(a, b)| a.conj() * b).sum();
                    (out[2 * m], out[2 * m + 1]) = (mode.re, mode.im);
                    continue;
                }
                let mode = Complex64::new(b[2 * m], b[2 * m + 1]);
                let mode = if wanted == Slot::Beam { mode.conj() } else { mode };
                for (out, term) in
                    out[degrees].as_chunks_mut().0.iter_mut().zip(a.map(|a| a * mode))
                {
                    *out = [term.re, term.im];
                }
            }
        }
    }

    fn tensor_code(&self, wanted: Slot, [a, b]: [Tensor<2>; 2]) -> Result<Tensor<2>, Error> {
        let (lmax, device) = (self.0.lmax, a.device());
        let orders: Vec<_> =
            (0..=lmax).flat_map(|m| std::iter::repeat_n(m, lmax + 1 - m)).collect();
        let (own, rows) = ((0..orders.len()).collect::<Vec<_>>(), a.dims()[0].max(b.dims()[0]));
        // The columns of the real and of the imaginary parts, in a slot, that go with each coefficient.
        let parts = |slot: Slot| {
            let pairs = if slot == Slot::Record { &orders } else { &own };
            [0, 1].map(|part| {
                math::indices(
                    &pairs.iter().map(|pair| 2 * pair + part).collect::<Vec<_>>(),
                    &device,
                )
            })
        };
        let second = if wanted == Slot::Record { Slot::Sky } else { Slot::Record };
        let [a_re, a_im] = parts(Slot::Beam).map(|part| a.clone().select(1, part));
        let [b_re, b_im] = parts(second).map(|part| b.clone().select(1, part));
        let a_im = if wanted == Slot::Record { -a_im } else { a_im };
        let b_im = if wanted == Slot::Beam { -b_im } else { b_im };
        let re = a_re.clone() * b_re.clone() - a_im.clone() * b_im.clone();
        let product = [re, a_re * b_im + a_im * b_re];
        let zeros = Tensor::zeros([rows, self.width(wanted)], (&device, a.dtype()));
        Ok(parts(wanted).into_iter().zip(product).fold(zeros, |sum, (part, values)| {
            sum.select_assign(1, part, values, IndexingUpdateOp::Add)
        }))
    }
}
