//! Downloaded layers, one file for each digest.

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::registry::Registry;
use crate::state::Layer;

pub struct Blobs(pub PathBuf);

impl Blobs {
    pub fn path(&self, layer: &Layer) -> PathBuf {
        self.0.join(&layer.digest)
    }

    /// A layer appears only when whole and verified, so a retry fetches an interrupted one again.
    pub fn download(&self, registry: &Registry, layer: &Layer) -> Result<()> {
        let mut body = registry.blob(&layer.digest)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = body
                .read(&mut buffer)
                .with_context(|| format!("reading blob {}", layer.digest))?;
            if count == 0 {
                break;
            }
            hasher.update(&buffer[..count]);
            file.write_all(&buffer[..count])?;
        }
        let digest = format!("sha256:{}", hex(&hasher.finalize()));
        ensure!(
            digest == layer.digest,
            "blob {} arrived with digest {digest}",
            layer.digest
        );
        file.persist(self.path(layer))?;
        Ok(())
    }

    /// Deletes every other file, and returns their sizes.
    pub fn retain(&self, layers: &[&Layer]) -> Result<Vec<u64>> {
        let mut sizes = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if !layers
                .iter()
                .any(|layer| entry.file_name() == *layer.digest)
            {
                sizes.push(entry.metadata()?.len());
                fs::remove_file(entry.path())?;
            }
        }
        Ok(sizes)
    }
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
