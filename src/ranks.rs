//! The processes that `mpirun` started. Each runs the whole command, and only the first speaks and
//! writes results.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rheplicant_infer::{Driver, Ranks};

use crate::failure::{Failure, Result};

/// What launchers set to the number of processes.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
/// How long a later rank leaves the first to report an error that they probably share.
const COURTESY: Duration = Duration::from_secs(2);

static WORLD: OnceLock<Arc<dyn Ranks>> = OnceLock::new();

/// Runs `command`, as one rank of several if a launcher started it so.
pub fn launch(command: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    let size = SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse::<usize>().ok());
    let joined = if size.is_some_and(|size| size > 1) { world::join() } else { None };
    match command() {
        Ok(code) => {
            joined.into_iter().for_each(world::leave);
            code
        }
        Err(failure) => {
            if !is_first() {
                std::thread::sleep(COURTESY);
                Failure::new(format!("rank {} failed", place()[0])).report();
            }
            let code = failure.code();
            failure.report();
            joined.into_iter().for_each(|world| world::abort(world, code));
            ExitCode::from(code)
        }
    }
}

/// This process's number, and how many there are.
pub fn place() -> [usize; 2] {
    WORLD.get().map_or([0, 1], |world| world.place())
}

pub fn is_first() -> bool {
    place()[0] == 0
}

/// `driver`, sharing its jobs with the other ranks.
pub fn join(driver: Driver) -> Driver {
    WORLD.get().into_iter().fold(driver, |driver, world| driver.with_ranks(world.clone()))
}

/// What the first rank passed. It returns once every rank has called it.
pub fn from_first(text: &str) -> Result<String> {
    let Some(world) = WORLD.get() else { return Ok(text.into()) };
    Ok(String::from_utf8_lossy(&world.gather(text.as_bytes()).map_err(Failure::new)?[0]).into())
}

#[cfg(feature = "mpi")]
mod world {
    use std::mem::ManuallyDrop;

    use mpi::datatype::PartitionMut;
    use mpi::environment::Universe;
    use mpi::topology::SimpleCommunicator;
    use mpi::traits::{Communicator, CommunicatorCollectives};
    use rheplicant_infer::{Error, Ranks, Result};

    /// Dropping it waits for the other ranks, which a rank that panics must not do.
    pub struct Joined(ManuallyDrop<Universe>);

    struct World([usize; 2]);

    impl Ranks for World {
        fn place(&self) -> [usize; 2] {
            self.0
        }

        fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
            // Open MPI takes the address of an empty slice for MPI_IN_PLACE, so each gets one more byte.
            let own = &[own, &[0]].concat()[..];
            let (world, mut lengths) = (SimpleCommunicator::world(), vec![0u64; self.0[1]]);
            world.all_gather_into(&(own.len() as u64), &mut lengths[..]);
            let total = i32::try_from(lengths.iter().sum::<u64>()).map_err(|_| {
                Error::Encoding("ranks can exchange 2 GiB at a time; keep fewer draws".into())
            })?;
            let counts: Vec<_> = lengths.iter().map(|&length| length as i32).collect();
            let starts =
                counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
            let (starts, mut all): (Vec<_>, _) = (starts.collect(), vec![0u8; total as usize]);
            world.all_gather_varcount_into(
                own,
                &mut PartitionMut::new(&mut all[..], &counts[..], &starts[..]),
            );
            let part = |(&start, &count): (&i32, &i32)| {
                all[start as usize..][..count as usize - 1].to_vec()
            };
            Ok(starts.iter().zip(&counts).map(part).collect())
        }
    }

    pub fn join() -> Option<Joined> {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled)?;
        let place = [universe.world().rank(), universe.world().size()].map(|n| n as usize);
        super::WORLD.get_or_init(|| std::sync::Arc::new(World(place)));
        rheplicant::device::prefer_gpu(place[0]);
        Some(Joined(ManuallyDrop::new(universe)))
    }

    /// No rank exits, which can end the job, until the first has written the results.
    pub fn leave(joined: Joined) {
        joined.0.world().barrier();
        drop(ManuallyDrop::into_inner(joined.0));
    }

    pub fn abort(joined: Joined, code: u8) {
        joined.0.world().abort(code.into());
    }
}

#[cfg(not(feature = "mpi"))]
mod world {
    pub enum Joined {}

    pub fn join() -> Option<Joined> {
        eprintln!(
            "note: this build has no MPI, so each process works alone; build with --features mpi"
        );
        None
    }

    pub fn leave(_: Joined) {}

    pub fn abort(_: Joined, _: u8) {}
}
