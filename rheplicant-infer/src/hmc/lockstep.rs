//! All chains as the rows of batches, which stay on the device from one transition to the next.

use rheplicant::{Array, Batch, Key};
use rheplicant_compile::Port;

use super::leapfrog::{self, Leapfrog, POINT, RECORD, Root, TIP, root_values, tip_ports};
use crate::nuts::{InverseMass, Origin, Transition, acceptance};
use crate::stepper::{Source, Stepper};
use crate::target::Point;
use crate::whitening::Whitening;
use crate::{Function, Result, Runner, rows};

pub(super) struct Lockstep<'a> {
    /// The positions, their gradients and their log densities.
    pub points: Vec<Batch>,
    keys: Batch,
    /// The directions that the metric may have.
    rank: usize,
    launch: Runner,
    leap: Stepper<'a>,
    land: Runner,
}

/// Where each chain's trajectory ended, and what came of it.
pub(super) struct Flight {
    pub tips: Vec<Batch>,
    record: Array,
    steps: usize,
    /// The chains' next points, and then their keys.
    next: Vec<Batch>,
}

impl Flight {
    pub fn transitions(&self) -> impl Iterator<Item = Transition> {
        self.record.values().chunks(self.record.shape()[1]).map(|row| {
            let [acceptance, symmetric_acceptance] = acceptance(row[2]);
            Transition {
                log_density: row[0],
                energy: row[1],
                step_size: row[3],
                diverged: row[3] == 0.0,
                moved: row[4] == 1.0,
                steps: self.steps,
                depth: 0,
                acceptance,
                symmetric_acceptance,
            }
        })
    }

    /// Where a chain is now: a model's physical values, or another target's standard coordinates.
    pub fn draw(&self, chain: usize) -> &[f64] {
        &self.record.row_values(chain)[RECORD..]
    }

    /// The harmonic means of the chains' acceptances, which one stuck chain is enough to lower.
    pub fn acceptance(&self) -> [f64; 2] {
        let add = |[plain, symmetric]: [f64; 2], t: Transition| {
            [plain + t.acceptance.recip(), symmetric + t.symmetric_acceptance.recip()]
        };
        self.transitions().fold([0.0; 2], add).map(|sum| self.record.shape()[0] as f64 / sum)
    }
}

impl<'a> Lockstep<'a> {
    /// `starts` are in the coordinates of `origin`.
    pub fn new(
        source: &Source<'a>,
        (origin, starts): (&Origin, &[Point]),
        (mass, rank): (&mut InverseMass, usize),
        key: Key,
    ) -> Result<Self> {
        let (dim, chains, execution) = (source.target.dim(), starts.len(), &source.execution);
        let whitening = Whitening::new(origin, 1, execution)?;
        let root: Vec<_> = root_values(mass, rank).into_iter().map(Port::slow).collect();
        let (tip, key_and_step) = (tip_ports(dim), [Port::hot([1, 2]), Port::hot([1, 1])]);
        let ports = [&tip[..POINT], &key_and_step, &root].concat();
        let launch = Function::new(ports, execution, |x, device| {
            leapfrog::launch(x, [&x[POINT], &x[POINT + 1]], Root(&x[POINT + 2..]), device)
        })?;
        let leap = Stepper::new(source, [&tip[..], &root].concat(), Leapfrog(whitening.clone()))?;
        let (ports, functions) =
            ([&tip[..POINT], &tip, &key_and_step[..1]].concat(), source.functions.clone());
        let land = Function::new(ports, execution, move |x, device| {
            let draw = |z: &_| match (whitening.locate(z, device)?, &functions) {
                (standard, Some([_, physical])) => {
                    Ok(physical.call(&[standard], device)?.swap_remove(0))
                }
                (standard, None) => Ok(standard),
            };
            leapfrog::land(&x[..POINT], &x[POINT..][..TIP], &x[POINT + TIP], draw, device)
        })?;
        let points = vec![
            Array::from_fn([chains, dim], |chain, i| starts[chain].x[i]).into(),
            Array::from_fn([chains, dim], |chain, i| starts[chain].gradient[i]).into(),
            Array::from_fn([chains, 1], |chain, _| starts[chain].value).into(),
        ];
        Ok(Self {
            points,
            keys: rows::keys(key, chains),
            rank,
            launch: launch.runner(),
            leap,
            land: land.runner(),
        })
    }

    /// The chains' points and keys, for a checkpoint.
    pub fn rows(&self) -> Result<Vec<Array>> {
        self.points.iter().chain([&self.keys]).map(|batch| Ok(batch.read()?)).collect()
    }

    pub fn restore(&mut self, rows: Vec<Array>, mass: &mut InverseMass) -> Result<()> {
        self.points = rows.into_iter().map(Batch::from).collect();
        self.keys = self.points.remove(POINT);
        self.set_mass(mass)
    }

    /// From now on the chains use `mass`, which is cut to the rank that they can take.
    pub fn set_mass(&mut self, mass: &mut InverseMass) -> Result<()> {
        for (index, value) in root_values(mass, self.rank).into_iter().enumerate() {
            self.leap.set(TIP + index, &value)?;
            self.launch.set(POINT + 2 + index, value)?;
        }
        Ok(())
    }

    /// A trajectory for each chain. The chains stay where they are until they [`take`](Self::take) it.
    pub fn fly(&mut self, step_size: f64, steps: usize) -> Result<Flight> {
        // Hot, because each change of a slow input repeats all work on the data.
        let step = Array::full([self.keys.shape()[0], 1], step_size).into();
        let motion = self.launch.map(&[&self.points[..], &[self.keys.clone(), step]].concat())?;
        let tips = self.leap.iterate([self.points.clone(), motion].concat(), steps)?;
        let keys = std::slice::from_ref(&self.keys);
        let mut next = self.land.map(&[&self.points[..], &tips, keys].concat())?;
        Ok(Flight { record: next.remove(POINT + 1).read()?, tips, steps, next })
    }

    pub fn take(&mut self, flight: &Flight) {
        (self.points, self.keys) = (flight.next[..POINT].to_vec(), flight.next[POINT].clone());
    }
}
