//! The sums over longitude: one FFT for each pair of mirrored rings and each map.
//!
//! The sum of the two rings is the real part of the transformed line and their difference its
//! imaginary part. Orders beyond a ring's length wrap around it.

use std::sync::Arc;

use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use crate::healpix::Ring;

/// Added to the length of each map's line, so that the lines fall in different sets of the cache.
const PADDING: usize = 4;

pub(super) struct RingPair {
    fft: Arc<dyn Fft<f64>>,
    /// Half of `exp(-i m φ)` at the first pixel, for each order that matters here.
    phases: Vec<Complex64>,
}

/// One thread's working memory.
#[derive(Default)]
pub(super) struct Lines {
    lines: Vec<Complex64>,
    scratch: Vec<Complex64>,
}

impl RingPair {
    pub fn new(ring: Ring, reach: usize, planner: &mut FftPlanner<f64>) -> Self {
        let phase = |m: usize| {
            Complex64::from_polar(0.5, -((m % (2 * ring.len)) as f64) * ring.longitude(0))
        };
        Self { fft: planner.plan_fft_forward(ring.len), phases: (0..=reach).map(phase).collect() }
    }

    /// Each order's phase, with its position in a line and that of its negative.
    fn orders(&self) -> impl Iterator<Item = (Complex64, [usize; 2])> {
        let len = self.fft.len();
        let positions = (0..len).map(move |k| [k, if k == 0 { 0 } else { len - k }]);
        self.phases.iter().copied().zip(positions.cycle())
    }

    fn prepare<'a>(&self, work: &'a mut Lines, maps: usize) -> [&'a mut [Complex64]; 2] {
        let lens = [maps * (self.fft.len() + PADDING), self.fft.get_inplace_scratch_len()];
        let sized = |buffer: &'a mut Vec<Complex64>, len: usize| {
            buffer.resize(buffer.len().max(len), Complex64::ZERO);
            &mut buffer[..len]
        };
        [sized(&mut work.lines, lens[0]), sized(&mut work.scratch, lens[1])]
    }

    /// From each map's northern and southern ring, writes for each order a row of even terms and a
    /// row of odd ones, with a complex number for each map. The equator has no southern ring.
    pub fn analyse<'a>(
        &self,
        rings: impl ExactSizeIterator<Item = (&'a [f64], Option<&'a [f64]>)>,
        terms: &mut [f64],
        work: &mut Lines,
    ) {
        let (maps, len) = (rings.len(), self.fft.len());
        let [lines, scratch] = self.prepare(work, maps);
        for (line, (north, south)) in lines.chunks_exact_mut(len + PADDING).zip(rings) {
            let pixels = line.iter_mut().zip(north);
            match south {
                Some(south) => {
                    pixels.zip(south).for_each(|((z, n), s)| *z = Complex64::new(n + s, n - s))
                }
                None => pixels.for_each(|(z, n)| *z = n.into()),
            }
            self.fft.process_with_scratch(&mut line[..len], scratch);
        }
        let rows = terms.as_chunks_mut::<2>().0.chunks_exact_mut(2 * maps);
        for (rows, (phase, [plus, minus])) in rows.zip(self.orders()) {
            let (even, odd) = rows.split_at_mut(maps);
            for ((even, odd), line) in
                even.iter_mut().zip(odd).zip(lines.chunks_exact(len + PADDING))
            {
                let (a, b) = (line[plus], line[minus].conj());
                let (sum, gap) = ((a + b) * phase, (a - b) * phase);
                (*even, *odd) = ([sum.re, sum.im], [gap.im, -gap.re]);
            }
        }
    }

    /// The transpose. The two rows of order `m` start at `terms[m * stride]`.
    pub fn synthesise(
        &self,
        terms: &[f64],
        stride: usize,
        (north, south): (&mut [&mut [f64]], Option<&mut [&mut [f64]]>),
        work: &mut Lines,
    ) {
        let (maps, len) = (north.len(), self.fft.len());
        let [lines, scratch] = self.prepare(work, maps);
        lines.fill(Complex64::ZERO);
        for (rows, (phase, [plus, minus])) in terms.chunks(stride).zip(self.orders()) {
            let (even, odd) = rows.as_chunks::<2>().0.split_at(maps);
            for ((even, odd), line) in
                even.iter().zip(odd).zip(lines.chunks_exact_mut(len + PADDING))
            {
                let [even, odd] =
                    [even, odd].map(|&[re, im]| Complex64::new(re, im) * phase.conj());
                line[minus] += Complex64::new(even.re - odd.im, even.im + odd.re);
                line[plus] += Complex64::new(even.re + odd.im, odd.re - even.im);
            }
        }
        let mut south = south.into_iter().flatten();
        for (line, north) in lines.chunks_exact_mut(len + PADDING).zip(north) {
            self.fft.process_with_scratch(&mut line[..len], scratch);
            north.iter_mut().zip(&*line).for_each(|(pixel, z)| *pixel = z.re + z.im);
            if let Some(south) = south.next() {
                south.iter_mut().zip(&*line).for_each(|(pixel, z)| *pixel = z.re - z.im);
            }
        }
    }
}
