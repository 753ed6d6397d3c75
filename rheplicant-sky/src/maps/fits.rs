//! HEALPix maps in a FITS binary table.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use fitsio_pure::bintable::{
    BinaryColumnDescriptor, BinaryColumnType as Type, build_binary_table_cards,
    extract_column_scaling, parse_binary_table_columns,
};
use fitsio_pure::hdu::{Hdu, HduInfo, parse_fits_headers};
use fitsio_pure::header::{Card, serialize_header};
use fitsio_pure::primary::build_primary_header;
use fitsio_pure::value::Value;
use rheplicant::Array;
use rheplicant::slices::zeros;
use rheplicant_radio::{FileError, file_size};

use super::{Frame, HealpixMaps, MapLabel, PixelOrder, checked_pixels, nside_of};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// What HEALPix writes where there are no data.
const BLANK: f64 = -1.6375e30;
const BLOCK: usize = 2880;

/// What a file's header may leave out. A value that contradicts the header is refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct MapOptions {
    /// For a file without `ORDERING`.
    pub ordering: Option<PixelOrder>,
    /// For a file without `COORDSYS`.
    pub frame: Option<Frame>,
}

impl HealpixMaps {
    /// Reads each column of the file's first binary table as a map. The pixels that a partial map
    /// does not list are blank.
    pub fn read(path: impl AsRef<Path>, options: MapOptions) -> Result<Self, FileError> {
        let path = path.as_ref();
        read(path, file_size(path)? as usize, options).map_err(|error| FileError::file(path, error))
    }

    /// Writes the maps in float64, with their ordering, frame, names and units.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let failed = |error| FileError::file(path.as_ref(), format!("cannot write it: {error}"));
        write(self, path.as_ref()).map_err(failed)
    }
}

struct Header<'a>(Vec<&'a Card>);

impl Header<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().find(|card| card.keyword_str() == key)?.value.as_ref()
    }

    fn text(&self, key: &str) -> &str {
        if let Some(Value::String(text)) = self.get(key) { text.trim() } else { "" }
    }

    fn number(&self, key: &str) -> Option<f64> {
        match self.get(key)? {
            Value::Integer(value) => Some(*value as f64),
            Value::Float(value) => Some(*value),
            Value::String(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    fn ordering(&self, given: Option<PixelOrder>) -> Outcome<PixelOrder> {
        let own = match &*self.text("ORDERING").to_uppercase() {
            "RING" => Some(PixelOrder::Ring),
            "NEST" | "NESTED" => Some(PixelOrder::Nested),
            "" => None,
            other => Err(format!("its ORDERING is `{other}`; save it as RING or NESTED"))?,
        };
        let missing = "it does not state its ORDERING; give the `ordering` as ring or nested";
        Ok(agreed("ordering", own, given)?.ok_or(missing)?)
    }

    fn frame(&self, given: Option<Frame>) -> Outcome<Option<Frame>> {
        let own = match &*self.text("COORDSYS").to_uppercase() {
            "C" | "Q" | "CELESTIAL" | "EQUATORIAL" | "ICRS" | "FK5" => Some(Frame::Equatorial),
            "G" | "GALACTIC" => Some(Frame::Galactic),
            "E" | "ECLIPTIC" => Some(Frame::Ecliptic),
            _ => None,
        };
        agreed("frame", own, given)
    }
}

fn agreed<T: PartialEq + std::fmt::Debug>(
    key: &str,
    own: Option<T>,
    given: Option<T>,
) -> Outcome<Option<T>> {
    match (own, given) {
        (Some(own), Some(given)) if own != given => Err(format!(
            "its header says {own:?}, but the `{key}` is given as {given:?}; leave that out, or \
             correct the header"
        ))?,
        (own, given) => Ok(own.or(given)),
    }
}

fn read(path: &Path, size: usize, options: MapOptions) -> Outcome<HealpixMaps> {
    let mut file = File::open(path)?;
    let mut start = [0; 6];
    if file.read_exact(&mut start).is_err() || start != *b"SIMPLE" {
        Err("it is not a FITS file; unpack it first if it is compressed")?;
    }
    let headers = parse_fits_headers(size, |offset, buffer| {
        let read = file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.read_exact(buffer));
        read.map_err(|_| fitsio_pure::Error::UnexpectedEof)
    });
    let hdus = headers.map_err(|error| format!("it is cut short or damaged ({error})"))?.hdus;
    let is_table = |hdu: &&Hdu| matches!(hdu.info, HduInfo::BinaryTable { .. });
    let Some(hdu @ &Hdu { info: HduInfo::BinaryTable { naxis1, naxis2, tfields, .. }, .. }) =
        hdus.iter().find(is_table)
    else {
        Err("it is cut short, or has no binary table; save it with healpy.write_map")?
    };
    let header = Header(hdu.cards.iter().chain(&hdus[0].cards).collect());
    if !["", "HEALPIX"].contains(&&*header.text("PIXTYPE").to_uppercase()) {
        Err(format!("its PIXTYPE is `{}`; give a HEALPix map", header.text("PIXTYPE")))?;
    }
    let (ordering, frame) = (header.ordering(options.ordering)?, header.frame(options.frame)?);
    let damaged = "its columns do not fit its rows, so it is damaged";
    let columns = parse_binary_table_columns(&hdu.cards, tfields.min(1000)).map_err(|_| damaged)?;
    let width = columns.iter().fold(0, |sum: usize, column| sum.saturating_add(column.byte_width));
    if width != naxis1 || !(1..=size).contains(&naxis1.saturating_mul(naxis2)) {
        Err(damaged)?;
    }
    let length = naxis2.saturating_mul(columns[0].repeat);
    if columns.iter().any(|column| column.repeat != columns[0].repeat) {
        Err("its columns differ in length; save the maps alone")?;
    }
    let is_partial = header.text("INDXSCHM").eq_ignore_ascii_case("EXPLICIT");
    let nside = match header.number("NSIDE") {
        Some(nside) if is_partial => nside as usize,
        Some(nside) if 12.0 * nside * nside != length as f64 => {
            Err(format!("its NSIDE is {nside}, which does not fit its {length} pixels"))?
        }
        None if is_partial => Err("it lists its pixels, but has no NSIDE; add that card")?,
        _ => nside_of(length)?,
    };
    let count = columns.len() - usize::from(is_partial);
    let shape = [count, checked_pixels(count, nside)?];
    if length > shape[1] {
        Err(format!("it lists {length} pixels, more than nside {nside} has"))?;
    }
    file.seek(SeekFrom::Start(hdu.data_start as u64))?;
    let values = cells(file, hdu, &header, &columns, [naxis2, naxis1])?;
    let values = if is_partial { scattered(&values, length, shape)? } else { values };
    let label = |n: usize| MapLabel {
        name: header.text(&format!("TTYPE{n}")).into(),
        unit: header.text(&format!("TUNIT{n}")).into(),
    };
    let labels = (1 + usize::from(is_partial)..=columns.len()).map(label).collect();
    Ok(HealpixMaps::new(Array::new(shape, values)?, ordering, frame)?.with_labels(labels)?)
}

/// The values of each column in turn. The table is read a piece at a time, so it is never held.
fn cells(
    mut file: File,
    hdu: &Hdu,
    header: &Header,
    columns: &[BinaryColumnDescriptor],
    [rows, width]: [usize; 2],
) -> Outcome<Vec<f64>> {
    let (repeat, piece) = (columns[0].repeat, ((1 << 18) / width).max(1));
    let marks: Vec<_> = (1..=columns.len())
        .map(|n| (extract_column_scaling(&hdu.cards, n), header.number(&format!("TNULL{n}"))))
        .collect();
    let bad = header.number("BAD_DATA").unwrap_or(BLANK);
    let is_blank = |value: f64| {
        !value.is_finite() || [BLANK, bad].iter().any(|b| (value - b).abs() <= 1e-5 * b.abs())
    };
    let (mut values, mut bytes) = (zeros(columns.len() * rows * repeat), Vec::new());
    for first in (0..rows).step_by(piece) {
        bytes.resize(piece.min(rows - first) * width, 0);
        file.read_exact(&mut bytes)?;
        let mut offset = 0;
        for (index, (column, &((scale, zero), null))) in columns.iter().zip(&marks).enumerate() {
            let own = bytes.chunks(width).map(|row| &row[offset..][..column.byte_width]);
            let into = &mut values[(index * rows + first) * repeat..];
            let into = &mut into[..bytes.len() / width * repeat];
            match column.col_type {
                Type::Double => decode(own, into, f64::from_be_bytes),
                Type::Float => decode(own, into, |raw| f32::from_be_bytes(raw).into()),
                Type::Long => decode(own, into, |raw| i64::from_be_bytes(raw) as f64),
                Type::Int => decode(own, into, |raw| i32::from_be_bytes(raw).into()),
                Type::Short => decode(own, into, |raw| i16::from_be_bytes(raw).into()),
                Type::Byte => decode(own, into, |[raw]| raw.into()),
                Type::Logical => decode(own, into, |[raw]| (raw == b'T').into()),
                _ => Err(format!("column {} does not hold real numbers", index + 1))?,
            }
            for value in into {
                let is_missing = is_blank(*value) || Some(*value) == null;
                *value = if is_missing { f64::NAN } else { zero + scale * *value };
            }
            offset += column.byte_width;
        }
    }
    Ok(values)
}

fn decode<'a, const N: usize>(
    rows: impl ExactSizeIterator<Item = &'a [u8]>,
    into: &mut [f64],
    value: impl Fn([u8; N]) -> f64,
) {
    for (into, row) in into.chunks_mut((into.len() / rows.len()).max(1)).zip(rows) {
        into.iter_mut().zip(row.as_chunks().0).for_each(|(into, raw)| *into = value(*raw));
    }
}

/// Whole maps from columns of `length` values, of which the first numbers the pixels.
fn scattered(columns: &[f64], length: usize, [count, pixels]: [usize; 2]) -> Outcome<Vec<f64>> {
    let (mut maps, mut is_seen) = (vec![f64::NAN; count * pixels], vec![false; pixels]);
    for (row, &pixel) in columns[..length].iter().enumerate() {
        let is_pixel = (0.0..pixels as f64).contains(&pixel) && pixel.fract() == 0.0;
        if !is_pixel || std::mem::replace(&mut is_seen[pixel as usize], true) {
            Err(format!("it lists the pixel {pixel} twice, or has no such pixel"))?;
        }
        for map in 0..count {
            maps[map * pixels + pixel as usize] = columns[(map + 1) * length + row];
        }
    }
    Ok(maps)
}

fn write(maps: &HealpixMaps, path: &Path) -> Outcome<()> {
    let (values, [count, pixels]) = (maps.values_in(maps.ordering)?, maps.values.shape());
    let mut texts = maps.labels.iter().flat_map(|label| [&label.name, &label.unit]);
    let fits = |text: &String| {
        text.len() <= 68 && text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'\'')
    };
    if count > 999 || !texts.all(fits) {
        Err("FITS holds 999 maps, with names and units of 68 ASCII characters and no quotes")?;
    }
    let column = |(label, n): (&MapLabel, usize)| BinaryColumnDescriptor {
        name: Some(if label.name.is_empty() { format!("MAP{n}") } else { label.name.clone() }),
        repeat: 1,
        col_type: Type::Double,
        byte_width: 8,
        tdim: None,
    };
    let columns: Vec<_> = maps.labels.iter().zip(1..).map(column).collect();
    let mut cards = build_binary_table_cards(&columns, pixels, 0)?;
    let letter = maps.frame.map_or("", |frame| match frame {
        Frame::Equatorial => "C",
        Frame::Galactic => "G",
        Frame::Ecliptic => "E",
    });
    let texts = [
        ("PIXTYPE", "HEALPIX"),
        ("ORDERING", maps.ordering.name()),
        ("COORDSYS", letter),
        ("INDXSCHM", "IMPLICIT"),
        ("OBJECT", "FULLSKY"),
    ];
    let units = maps.labels.iter().zip(1..).map(|(label, n)| (format!("TUNIT{n}"), &*label.unit));
    for (key, text) in units.chain(texts.map(|(key, text)| (key.into(), text))) {
        if !text.is_empty() {
            cards.push(Card::new(&key, Value::String(text.into()))?);
        }
    }
    for (key, number) in [("NSIDE", maps.nside), ("FIRSTPIX", 0), ("LASTPIX", pixels - 1)] {
        cards.push(Card::new(key, Value::Integer(number as i64))?);
    }
    let mut primary = build_primary_header(8, &[])?;
    primary.push(Card::new("EXTEND", Value::Logical(true))?);
    let headers = [serialize_header(&primary)?, serialize_header(&cards)?].concat();
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    file.write_all(&headers)?;
    for pixel in 0..pixels {
        for value in (0..count).map(|map| values.at(map, pixel)) {
            file.write_all(&if value.is_finite() { value } else { BLANK }.to_be_bytes())?;
        }
    }
    let size = 8 * count * pixels;
    file.write_all(&[0; BLOCK][..size.next_multiple_of(BLOCK) - size])?;
    Ok(file.flush()?)
}
