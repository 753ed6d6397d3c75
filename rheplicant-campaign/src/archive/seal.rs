//! The first 512 bytes of an archive, which HDF5 leaves to us: the version, and the length and
//! checksum of all the rest. No byte is interpreted until they have been checked.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::{Digest, Error, Result};

pub(super) const SIZE: usize = 512;
pub(super) const FORMAT_VERSION: u32 = 1;
const TITLE: &str = "RHEPLICANT campaign archive\n";

pub(super) type Seal = Vec<u8>;

/// The seal that the rest of `file` should have.
fn seal_of(file: &mut File) -> io::Result<Seal> {
    let bytes = file.metadata()?.len();
    file.seek(SeekFrom::Start(SIZE as u64))?;
    let digest = Digest::default().read(io::BufReader::with_capacity(1 << 16, file))?;
    let text = format!("{TITLE}format_version {FORMAT_VERSION}\nbytes {bytes}\nsha256 {digest}\n");
    Ok(text.bytes().chain(std::iter::repeat(0)).take(SIZE).collect())
}

/// Seals a finished file, and waits until it is on the disk.
pub(super) fn write(path: &Path) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let seal = seal_of(&mut file)?;
    file.rewind()?;
    file.write_all(&seal)?;
    file.sync_all()
}

/// The seal as it stands, unchecked.
pub(super) fn peek(file: impl Read) -> io::Result<Seal> {
    let mut seal = Vec::new();
    file.take(SIZE as u64).read_to_end(&mut seal).map(|_| seal)
}

pub(super) fn is_archive(seal: &Seal) -> bool {
    seal.starts_with(TITLE.as_bytes())
}

/// Refuses a file that differs in any bit from what was written.
pub(super) fn verify(path: &Path) -> Result<Seal> {
    let shown = || path.display().to_string();
    let refuse = |problem| Error::File { path: shown(), problem };
    let unreadable = |error| refuse(format!("cannot read it: {error}; check the path"));
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    let mut file = File::open(path).map_err(unreadable)?;
    let (seal, bytes) =
        (peek(&file).map_err(unreadable)?, file.metadata().map_err(unreadable)?.len());
    if !is_archive(&seal) {
        let problem =
            "it is not a campaign archive, or its first bytes are damaged; check the path";
        return Err(refuse(problem.into()));
    }
    let text = String::from_utf8_lossy(&seal);
    let number =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
    let damaged = |cause| Err(Error::Damaged { path: shown(), cause });
    match (number("format_version "), number("bytes ")) {
        (Some(version), _) if version != u64::from(FORMAT_VERSION) => Err(refuse(format!(
            "it says that it has format version {version}, and this program reads {FORMAT_VERSION}; \
             use a later release"
        ))),
        (_, Some(written)) if written != bytes => {
            damaged(format!("it is {bytes} bytes long, and should be {written}"))
        }
        _ if seal != seal_of(&mut file).map_err(unreadable)? => {
            damaged("it does not match its checksum".into())
        }
        _ => Ok(seal),
    }
}
