//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter};
use std::path::Path;

use npyz::{DType, NpyFile, Order, WriteOptions, WriterBuilder};
use rheplicant::{Array, Grid};

use super::{file_size, unreadable};
use crate::failure::{Failure, Result};

/// NumPy's own limit.
const MAX_HEADER: usize = 10_000;

fn damaged(path: &Path, problem: impl std::fmt::Display) -> Failure {
    Failure::in_file(path, format!("{problem}; save it again with numpy.save"))
}

/// Reads the header, and checks it against the file's size and the limits.
pub fn open(path: &Path) -> Result<NpyFile<BufReader<File>>> {
    let (bytes, failed) = (file_size(path)?, |error| unreadable(path, error));
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path).map_err(failed)?);
    let start = reader.fill_buf().map_err(failed)?;
    let (prefix, length) = match *start {
        [0x93, _, _, _, _, _, 1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [0x93, _, _, _, _, _, _, _, a, b, c, d, ..] => {
            (12, u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => (0, 0),
    };
    // The header's parser recurses at each bracket, and a plain array has two.
    let brackets = start[prefix..].iter().take(length).filter(|byte| b"([{".contains(byte));
    if length > MAX_HEADER || brackets.count() > 2 {
        return Err(damaged(path, "its header is not that of one plain array"));
    }
    let file = rheplicant_compile::stage("the header", || NpyFile::new(reader))
        .unwrap_or_else(|error| Err(io::Error::other(error.to_string())))
        .map_err(|error| damaged(path, format!("this is not a .npy file ({error})")))?;
    let (shape, width) = (file.shape(), file.dtype().num_bytes());
    let Some(width) = width.filter(|_| !file.uses_pickled_array()) else {
        return Err(damaged(path, "it holds Python objects, which are never evaluated"));
    };
    let count = shape.iter().fold(1, |count: u64, &len| count.saturating_mul(len));
    if count.saturating_mul(width as u64) > bytes.saturating_sub((prefix + length) as u64) {
        return Err(damaged(path, format!("it is cut short of its shape, {shape:?}")));
    }
    if !(1..=Grid::MAX_CELLS as u64).contains(&count) {
        let limit = Grid::MAX_CELLS;
        return Err(damaged(path, format!("it has {count} values, and must have 1 to {limit}")));
    }
    Ok(file)
}

/// An array of up to two axes, of any real or boolean type. One axis comes out as a row.
pub fn read(path: &Path) -> Result<Array> {
    let file = open(path)?;
    let [rows, columns] = match *file.shape() {
        [] => [1, 1],
        [len] => [1, len],
        [rows, columns] => [rows, columns],
        ref shape => {
            return Err(Failure::in_file(
                path,
                format!("it has the shape {shape:?}; save one array of samples by channels"),
            ));
        }
    };
    let (shape, order, kind) =
        ([rows as usize, columns as usize], file.order(), file.dtype().descr());
    let values = values(path, file)?.ok_or_else(|| {
        damaged(path, format!("it holds {kind}, where real numbers or booleans are needed"))
    })?;
    Ok(match order {
        Order::C => Array::new(shape, values).map_err(Failure::new)?,
        Order::Fortran => Array::from_fn(shape, |row, column| values[column * shape[0] + row]),
    })
}

/// The values in the file's order, unless they are neither real nor boolean.
pub fn values(path: &Path, file: NpyFile<impl io::Read>) -> Result<Option<Vec<f64>>> {
    floats(file).transpose().map_err(|error| damaged(path, format!("it is damaged ({error})")))
}

fn floats(file: NpyFile<impl io::Read>) -> Option<io::Result<Vec<f64>>> {
    macro_rules! convert {
        ($file:expr; $($Type:ty => $to_float:expr),*) => {{
            let file = $file;
            $(let file = match file.try_data::<$Type>() {
                Ok(reader) => return Some(reader.map(|value| value.map($to_float)).collect()),
                Err(file) => file,
            };)*
            drop(file);
            None
        }};
    }
    convert!(file; f64 => f64::from, f32 => f64::from, bool => f64::from, i64 => |value| value as f64, u64 => |value| value as f64,
        i32 => f64::from, u32 => f64::from, i16 => f64::from, u16 => f64::from, i8 => f64::from, u8 => f64::from)
}

pub fn write(path: &Path, shape: &[usize], values: &[f64]) -> Result<()> {
    save(path, "<f8", shape, values)
}

pub fn write_text(path: &Path, texts: &[&str]) -> Result<()> {
    let longest = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0);
    save(path, &format!("<U{}", longest.max(1)), &[texts.len()], texts.iter().copied())
}

fn save<'a, T: npyz::Serialize + ?Sized + 'a>(
    path: &Path,
    kind: &str,
    shape: &[usize],
    values: impl IntoIterator<Item = &'a T>,
) -> Result<()> {
    let (dtype, shape) = (
        DType::Plain(kind.parse().map_err(Failure::new)?),
        shape.iter().map(|&len| len as u64).collect::<Vec<_>>(),
    );
    let write = || {
        let file = BufWriter::with_capacity(1 << 20, File::create(path)?);
        let mut writer =
            WriteOptions::<T>::new().dtype(dtype).shape(&shape).writer(file).begin_nd()?;
        values.into_iter().try_for_each(|value| writer.push(value))?;
        writer.finish()
    };
    write().map_err(|error| Failure::in_file(path, format!("cannot write it: {error}")))
}
