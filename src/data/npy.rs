//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::Path;

use npyz::{DType, NpyFile, Order, WriteOptions, WriterBuilder};
use rheplicant::Array;

use super::{file_size, unreadable};
use crate::failure::{Failure, Result};

pub fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

/// An array of up to two axes, of any real or boolean type. One axis comes out as a row.
pub fn read(path: &Path) -> Result<Array> {
    let damaged = |problem: &dyn std::fmt::Display| {
        Failure::in_file(path, format!("{problem}; save it again with numpy.save"))
    };
    let bytes = file_size(path)?;
    let reader = BufReader::new(File::open(path).map_err(|error| unreadable(path, error))?);
    let file = NpyFile::new(reader)
        .map_err(|error| damaged(&format_args!("this is not a .npy file ({error})")))?;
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
    if !(1..=bytes).contains(&rows.saturating_mul(columns)) {
        return Err(damaged(&format_args!(
            "it is empty, or too short for its {rows} x {columns} values"
        )));
    }
    let (shape, order, kind) =
        ([rows as usize, columns as usize], file.order(), file.dtype().descr());
    let values = values(file).ok_or_else(|| {
        damaged(&format_args!("it holds {kind}, where real numbers or booleans are needed"))
    })?;
    let values = values.map_err(|error| damaged(&format_args!("it is cut short ({error})")))?;
    Ok(match order {
        Order::C => Array::new(shape, values).map_err(Failure::new)?,
        Order::Fortran => Array::from_fn(shape, |row, column| values[column * shape[0] + row]),
    })
}

fn values(file: NpyFile<impl io::Read>) -> Option<io::Result<Vec<f64>>> {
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
