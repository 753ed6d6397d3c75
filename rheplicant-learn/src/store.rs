//! Weights on disk: Burn's record of the network, with all that is needed to rebuild its owner.

use std::io::Read;
use std::path::Path;

use burn::module::Module;
use burn::store::ModuleRecord;
use burn_pack::{Bytes, Reader, Writer};
use rheplicant::{AnyOperator, Key, Operator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Architecture, Emulator, Error, Mlp, Result, Surrogate, Wiring, emulator, npe, score};

const FORMAT_VERSION: u64 = 1;
/// The entry of the record's metadata that holds the header, as JSON.
const ENTRY: &str = "rheplicant";
/// Room for the largest network and the largest header.
const MAX_BYTES: u64 = 256 << 20;

/// Why a file cannot be used.
type Reason = Box<dyn std::error::Error>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Contents {
    Surrogate(Wiring),
    Emulator(emulator::Domain),
    Posterior(npe::Domain),
    Score(score::Domain),
}

#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u64,
    architecture: Architecture,
    contents: Contents,
}

/// Never replaces a file, and leaves none half written.
pub(crate) fn save(path: &Path, network: &Mlp, contents: Contents) -> Result<()> {
    let architecture = network.architecture();
    let header = Header { format_version: FORMAT_VERSION, architecture, contents };
    let write = || -> Result<(), Reason> {
        let record = network.valid().into_record().into_bytes()?;
        let mut tensors = Reader::from_bytes(record)?.into_tensors()?;
        // Burn's ids are random, and equal weights should make equal files.
        tensors.iter_mut().for_each(|tensor| tensor.param_id = None);
        let writer = Writer::new(tensors).with_metadata(ENTRY, &serde_json::to_string(&header)?);
        Ok(writer.auto_extension(false).overwrite(false).write_to_file(path)?)
    };
    write().map_err(|reason| {
        let (path, reason) = (path.display().to_string(), format!("{reason}; choose another path"));
        rheplicant_infer::Error::Write { path, reason }.into()
    })
}

/// Reads a file, and has `build` make its owner from the contents and the network.
pub(crate) fn load<T>(
    path: &Path,
    build: impl FnOnce(Contents, Mlp) -> Result<T, Reason>,
) -> Result<T> {
    read(path, |bytes| parse(bytes).and_then(|(contents, network)| build(contents, network)))
}

/// What a file of weights holds: its header, and under `tensors` the shape of each.
pub fn describe_weights(path: impl AsRef<Path>) -> Result<Value> {
    read(path.as_ref(), |bytes| {
        let (reader, mut header) = open(bytes)?;
        let tensors = reader.into_tensors().map_err(|error| damaged(&error))?;
        let shapes = tensors.iter().map(|tensor| (&tensor.name, &tensor.shape[..]));
        header.insert("tensors".into(), shapes.collect());
        Ok(header.into())
    })
}

fn read<T>(path: &Path, parse: impl FnOnce(Bytes) -> Result<T, Reason>) -> Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err("it is over 256 MiB, which no network's file is".into());
        }
        parse(Bytes::from_bytes_vec(bytes))
    };
    // Burn panics at some damaged records.
    let result = rheplicant_compile::stage("the weights", read).unwrap_or_else(|e| Err(e.into()));
    result.map_err(|e| Error::Read { path: path.display().to_string(), reason: e.to_string() })
}

fn damaged(error: &dyn std::fmt::Display) -> String {
    format!("it is damaged, or is not a file of weights ({error}); train again")
}

/// The record, and its header as JSON.
fn open(bytes: Bytes) -> Result<(Reader, Map<String, Value>), Reason> {
    let reader = Reader::from_bytes(bytes).map_err(|error| damaged(&error))?;
    let text = reader.metadata().get(ENTRY).ok_or_else(|| damaged(&"it has no configuration"))?;
    let header = serde_json::from_str(text).map_err(|error| damaged(&error))?;
    Ok((reader, header))
}

fn parse(bytes: Bytes) -> Result<(Contents, Mlp), Reason> {
    let json = Value::Object(open(bytes.clone())?.1);
    let version = &json["format_version"];
    if *version != FORMAT_VERSION {
        let known = format!("this release reads {FORMAT_VERSION}; upgrade it, or train again");
        return Err(format!("it has format version {version}, and {known}").into());
    }
    let Header { architecture, contents, .. } =
        serde_json::from_value(json).map_err(|error| damaged(&error))?;
    let [inputs, outputs] = match &contents {
        Contents::Surrogate(wiring) => [wiring.inputs.len(), 1],
        Contents::Emulator(domain) => domain.sizes()?,
        Contents::Posterior(domain) => domain.sizes()?,
        Contents::Score(domain) => domain.sizes()?,
    };
    let record = ModuleRecord::from_bytes(bytes)?.cast_to_module_dtype();
    let network = architecture.init(inputs, outputs, Key::new(0))?.try_load_record(record);
    let network = network.map_err(|error| format!("they do not fit their network ({error})"))?;
    let finite = |array: &rheplicant::Array| array.values().iter().all(|value| value.is_finite());
    match network.weights()?.iter().position(|array| !finite(array)) {
        Some(index) => Err(damaged(&format!("`layers.{}` is not finite", index / 2)).into()),
        None => Ok((contents, network)),
    }
}

/// The [`Surrogate`] or [`Emulator`] that was saved at `path`.
pub fn load_operator(path: impl AsRef<Path>) -> Result<AnyOperator> {
    load(path.as_ref(), |contents, network| match contents {
        Contents::Surrogate(wiring) => Ok(Surrogate::wrap(network, Mlp::forward, wiring)?.erase()),
        Contents::Emulator(domain) => Ok(Emulator::new(domain, network).erase()),
        Contents::Score(_) => Err("they are a score prior's, and not a stage's".into()),
        Contents::Posterior(_) => Err("they are a neural posterior's, and not a stage's".into()),
    })
}
