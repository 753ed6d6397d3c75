//! Records tensor code on Burn's capture device and lowers the record to a program.

mod axes;
mod lower;
mod rows;

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, Once, PoisonError};

use burn::tensor::{DType, Device, Tensor};
use burn_capture::{CaptureBackend, CaptureChannel, CaptureDevice, CapturedGraph, TensorId};
use burn_ir::{CustomOpIr, OperationIr, ScalarIr};
use burn_router::{RouterClient, get_client};

pub(crate) use axes::matrix_shape;
pub(crate) use lower::Lowering;

use crate::array::{Array, Shape};
use crate::host::Host;
use crate::program::{Builder, Draw, Indices, Program};
use crate::{Error, device};

/// A key's position in the list of the running trace.
pub(crate) type KeyHandle = usize;

/// What Burn's record cannot say. The record holds a mark that points at each of these.
pub(crate) enum Event {
    Enter(String),
    Leave,
    Constant { out: TensorId, array: Array },
    Hold { out: TensorId, input: TensorId },
    Rows { out: TensorId, input: TensorId, indices: Indices },
    Random { out: TensorId, key: TensorId, path: Vec<u64>, draw: Draw, shape: Shape },
    Call { outs: Vec<TensorId>, inputs: Vec<TensorId>, program: Arc<Program> },
    Host { out: TensorId, inputs: Vec<TensorId>, op: Host, shape: Shape },
    Refusal(String),
}

struct Recording {
    device: CaptureDevice,
    events: Vec<Event>,
    /// The input that each key descends from, and the children taken on the way.
    keys: Vec<(TensorId, Vec<u64>)>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
    static GUARDS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Burn can make only 65,536 capture devices in a process, so they are reused.
static IDLE_DEVICES: Mutex<Vec<CaptureDevice>> = Mutex::new(Vec::new());

pub(crate) struct Record {
    graph: CapturedGraph,
    events: Vec<Event>,
}

/// Runs `job` on a capture device, and returns what it did.
pub(crate) fn record<T>(job: impl FnOnce(CaptureDevice) -> T) -> Result<(T, Record), Error> {
    let idle = || IDLE_DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
    let device = idle().pop().unwrap_or_default();
    let outer = RECORDING.replace(Some(Recording { device, events: Vec::new(), keys: Vec::new() }));
    let mut result = Err(Error::Untraceable("the capture device is busy".into()));
    let graph = device.capture_scope(|scope| {
        device::prefer_f64(burn_device(device));
        result = guarded(|| job(device));
        scope.complete([], [])
    });
    let events = RECORDING.replace(outer).map(|recording| recording.events).unwrap_or_default();
    idle().push(device);
    let result = result?;
    let graph = graph.map_err(|error| Error::Untraceable(error.to_string()))?;
    Ok((result, Record { graph, events }))
}

/// Traces `body` over inputs of these shapes.
pub(crate) fn trace<E: std::fmt::Display>(
    shapes: &[Shape],
    body: impl FnOnce(&[Tensor<2>], &Device) -> Result<Vec<Tensor<2>>, E>,
) -> Result<Program, Error> {
    let (ids, record) = record(|device| {
        let device = burn_device(device);
        let inputs: Vec<_> = shapes.iter().map(|&shape| placeholder(shape, &device)).collect();
        let outputs =
            body(&inputs, &device).map_err(|error| Error::Untraceable(error.to_string()))?;
        let outputs: Vec<_> = outputs.into_iter().map(|out| out.to_device(&device)).collect();
        let foreign = || Error::Untraceable("a result is not on the traced device".into());
        ids(&inputs).zip(ids(&outputs)).ok_or_else(foreign)
    })?;
    let (inputs, outputs) = ids?;
    let mut builder = Builder::default();
    let leaves = inputs.into_iter().zip(shapes).enumerate();
    let leaves =
        leaves.map(|(index, (tensor, &shape))| (tensor, builder.input(index, shape))).collect();
    let outputs = Lowering::run(&mut builder, leaves, &record, &outputs)?;
    Ok(builder.finish(&outputs))
}

/// Runs one named part of a model. A trace blames that name for anything it cannot compile, and a
/// panic, which is how Burn reports a bad shape, comes back as an error.
pub fn stage<T>(name: &str, job: impl FnOnce() -> T) -> Result<T, Error> {
    note(|_| Event::Enter(name.to_owned()));
    let result = guarded(job);
    note(|_| Event::Leave);
    result
}

pub(crate) fn guarded<T>(job: impl FnOnce() -> T) -> Result<T, Error> {
    // A panic that becomes an error must not also be printed. All others reach the usual hook.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if GUARDS.get() == 0 {
                usual(info);
            }
        }));
    });
    GUARDS.set(GUARDS.get() + 1);
    let result = panic::catch_unwind(AssertUnwindSafe(job));
    GUARDS.set(GUARDS.get() - 1);
    result.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
        Error::Panic(text.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

fn burn_device(device: CaptureDevice) -> Device {
    Device::new(burn::backend::DispatchDevice::Capture(device))
}

/// A tensor with no values, so that reading it back fails and nothing is baked into the program.
fn placeholder<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::empty(shape, (device, DType::F64))
}

fn id<const D: usize>(tensor: &Tensor<D>) -> Option<TensorId> {
    tensor.clone().try_into_primitive::<CaptureBackend>().ok().map(|primitive| primitive.id())
}

fn ids(tensors: &[Tensor<2>]) -> Option<Vec<TensorId>> {
    tensors.iter().map(id).collect()
}

/// Adds an event to the running trace, if there is one.
fn note(event: impl FnOnce(&Recording) -> Event) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            let position = vec![ScalarIr::UInt(recording.events.len() as u64)];
            let mark = CustomOpIr::with_scalars("rheplicant", &[], &[], position);
            get_client::<CaptureChannel>(&recording.device).register_op(OperationIr::Custom(mark));
            let event = event(recording);
            recording.events.push(event);
        }
    });
}

pub(crate) fn is_traced(device: &Device) -> bool {
    RECORDING.with_borrow(|r| r.as_ref().is_some_and(|r| burn_device(r.device) == *device))
}

/// The result of an event. This and the functions below give `None` outside a trace.
fn result<const D: usize>(
    shape: [usize; D],
    device: &Device,
    event: impl FnOnce(TensorId, &Recording) -> Event,
) -> Option<Tensor<D>> {
    let tensor = is_traced(device).then(|| placeholder(shape, device))?;
    let out = id(&tensor)?;
    note(|recording| event(out, recording));
    Some(tensor)
}

pub(crate) fn constant(array: &Array, device: &Device) -> Option<Tensor<2>> {
    result(array.shape(), device, |out, _| Event::Constant { out, array: array.clone() })
}

pub(crate) fn hold<const D: usize>(tensor: &Tensor<D>) -> Option<Tensor<D>> {
    let input = id(tensor)?;
    result(tensor.dims(), &tensor.device(), |out, _| Event::Hold { out, input })
}

pub(crate) fn rows(tensor: &Tensor<2>, indices: &[usize]) -> Option<Tensor<2>> {
    let (input, [rows, columns]) = (id(tensor)?, tensor.dims());
    // Burn's own selection has the messages for bad indices.
    indices.iter().max().filter(|&&last| last < rows)?;
    result([indices.len(), columns], &tensor.device(), |out, _| Event::Rows {
        out,
        input,
        indices: indices.into(),
    })
}

pub(crate) fn random(
    key: KeyHandle,
    draw: Draw,
    shape: Shape,
    device: &Device,
) -> Option<Tensor<2>> {
    result(shape, device, |out, recording| {
        let (key, path) = recording.keys[key].clone();
        Event::Random { out, key, path, draw, shape }
    })
}

pub(crate) fn call(
    program: &Arc<Program>,
    inputs: &[Tensor<2>],
    device: &Device,
) -> Option<Vec<Tensor<2>>> {
    let inputs = ids(inputs)?;
    let shapes = program.outputs.iter().map(|&out| program.nodes[out].shape);
    let tensors: Vec<_> = shapes.map(|shape| placeholder(shape, device)).collect();
    let outs = ids(&tensors)?;
    note(|_| Event::Call { outs, inputs, program: program.clone() });
    Some(tensors)
}

pub(crate) fn host(op: &Host, inputs: &[Tensor<2>], shape: Shape) -> Option<Tensor<2>> {
    let (device, inputs) = (inputs[0].device(), ids(inputs)?);
    result(shape, &device, |out, _| Event::Host { out, inputs, op: op.clone(), shape })
}

pub(crate) fn input_key(tensor: &Tensor<2>) -> Option<KeyHandle> {
    let root = id(tensor)?;
    add_key(|_| (root, Vec::new()))
}

pub(crate) fn child_key(parent: KeyHandle, index: u64) -> Option<KeyHandle> {
    add_key(|recording| {
        let (root, path) = &recording.keys[parent];
        (*root, [path, &[index][..]].concat())
    })
}

fn add_key(key: impl FnOnce(&Recording) -> (TensorId, Vec<u64>)) -> Option<KeyHandle> {
    RECORDING.with_borrow_mut(|recording| {
        let recording = recording.as_mut()?;
        let key = key(recording);
        recording.keys.push(key);
        Some(recording.keys.len() - 1)
    })
}

/// Spoils the running trace, because the current stage does what `deed` says.
pub(crate) fn refuse(deed: &str) {
    note(|_| Event::Refusal(deed.to_owned()));
}
