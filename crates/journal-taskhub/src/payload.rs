//! Users' texts, stored apart when large.
//!
//! A payload has a name of its own, so no writer can overwrite another's. It lies in the folder of
//! one instance, and is deleted once nothing of that instance holds it.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use journal_core::{Bytes, Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor, value::MapAccessDeserializer},
};
use sha2::{Digest, Sha256};
use tokio::{task::spawn_blocking, time::Instant};

use crate::{
    env::{Env, insist},
    names::{self, PAYLOADS},
};

const FORMAT: &str = "taskhub-payload-1";
pub(crate) const MAX_BYTES: usize = 256 << 20;
/// Only a few payloads above this size are packed at once, as each then takes its size twice.
const HEAVY_BYTES: usize = 1 << 20;

/// How long a text that has just been stored waits in memory for its first reader.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// Those texts, by path. Most are read at once by this process, which then needs no second copy.
#[derive(Default)]
pub(crate) struct Fresh(Mutex<HashMap<Arc<str>, (Instant, String)>>);

impl Fresh {
    pub(crate) fn expire(&self) {
        self.0.lock().retain(|_, (at, _)| at.elapsed() < FRESH_FOR);
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Text {
    Inline(Arc<str>),
    Stored(Arc<Payload>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Payload {
    pub(crate) path: Arc<str>,
    pub(crate) bytes: u64,
    #[serde(default)]
    digest: String,
}

impl Text {
    /// A text of an instance, which is stored first if it is large.
    pub(crate) async fn new(env: &Env, instance: &str, text: String) -> Result<Self> {
        match text.len() <= env.settings.large_payload_bytes {
            true => Ok(text.into()),
            false => Box::pin(Self::apart(env, instance, text)).await,
        }
    }

    pub(crate) async fn apart(env: &Env, instance: &str, text: String) -> Result<Self> {
        let (payload, _) = Payload::store(env, &folder_of(instance), text).await?;
        Ok(Self::Stored(payload.into()))
    }

    /// Like [`new`](Self::new), for a text that a partition of this process is about to read.
    pub(crate) async fn fresh(env: &Env, instance: &str, text: String) -> Result<Self> {
        if text.len() <= env.settings.large_payload_bytes {
            return Ok(text.into());
        }
        let (payload, text) = Box::pin(Payload::store(env, &folder_of(instance), text)).await?;
        let path = Arc::clone(&payload.path);
        env.fresh.0.lock().insert(path, (Instant::now(), text));
        Ok(Self::Stored(payload.into()))
    }

    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Inline(text) => text.len() as u64,
            Self::Stored(payload) => payload.bytes,
        }
    }

    pub(crate) fn inline(&self) -> Option<&str> {
        match self {
            Self::Inline(text) => Some(text),
            Self::Stored(_) => None,
        }
    }

    pub(crate) fn path(&self) -> Option<&Arc<str>> {
        match self {
            Self::Inline(_) => None,
            Self::Stored(payload) => Some(&payload.path),
        }
    }

    /// The same for equal texts, wherever they are stored.
    pub(crate) fn digest(&self) -> String {
        match self {
            Self::Inline(text) => digest(text),
            Self::Stored(payload) => payload.digest.clone(),
        }
    }

    /// A payload that is gone is an [`ErrorKind::NotFound`] error.
    pub(crate) async fn load(&self, env: &Env) -> Result<String> {
        match self {
            Self::Inline(text) => Ok(text.to_string()),
            Self::Stored(payload) => Box::pin(payload.load(env)).await,
        }
    }

    /// The text as another instance must have it, since the one that has it may be purged.
    pub(crate) async fn copy_for(&self, env: &Env, instance: &str) -> Result<Self> {
        let Self::Stored(payload) = self else {
            return Ok(self.clone());
        };
        let folder = folder_of(instance);
        if payload.path.starts_with(&folder) {
            return Ok(self.clone());
        }
        Ok(Self::Stored(Arc::new(Payload {
            path: write(env, &folder, payload.packed(env).await?).await?,
            bytes: payload.bytes,
            digest: payload.digest.clone(),
        })))
    }
}

impl<T: Into<Arc<str>>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::Inline(text.into())
    }
}

/// By hand, as an untagged enum would copy every text twice.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a text or a payload")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Text, A::Error> {
                Arc::deserialize(MapAccessDeserializer::new(fields)).map(Text::Stored)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

impl Payload {
    pub(crate) fn at(path: Arc<str>, bytes: u64) -> Self {
        let digest = String::new();
        Self {
            path,
            bytes,
            digest,
        }
    }

    /// Gives the text back.
    pub(crate) async fn store(env: &Env, folder: &str, text: String) -> Result<(Self, String)> {
        let bytes = text.len();
        check_size(bytes)?;
        let _room = match bytes > HEAVY_BYTES {
            true => env.packing.acquire().await.ok(),
            false => None,
        };
        let packed = spawn_blocking(move || {
            let mut compressor = zstd::bulk::Compressor::new(1)?;
            compressor.include_checksum(true)?;
            let packed = compressor.compress(text.as_bytes());
            packed.map(|packed| (packed, digest(&text), text))
        });
        let packed = packed.await.ok().and_then(|packed| packed.ok());
        let (packed, digest, text) =
            packed.ok_or_else(|| Error::new(ErrorKind::Other, "compression failed"))?;
        let payload = Self {
            path: write(env, folder, packed.into()).await?,
            bytes: bytes as u64,
            digest,
        };
        Ok((payload, text))
    }

    async fn packed(&self, env: &Env) -> Result<Bytes> {
        let id = env.names.journal(&self.path)?;
        let missing = || Error::new(ErrorKind::NotFound, "the payload is missing");
        let found = env.read(&id, &[FORMAT]).await?.1;
        Ok(found.ok_or_else(|| missing().with_journal(&id))?.1)
    }

    pub(crate) async fn load(&self, env: &Env) -> Result<String> {
        if let Some((_, text)) = env.fresh.0.lock().remove(&self.path) {
            return Ok(text);
        }
        let (id, packed) = (env.names.journal(&self.path)?, self.packed(env).await?);
        let most = usize::try_from(self.bytes).map_or(MAX_BYTES, |bytes| bytes.min(MAX_BYTES));
        let unpacked = spawn_blocking(move || {
            let bytes = zstd::bulk::decompress(&packed, most).ok()?;
            String::from_utf8(bytes).ok()
        });
        let stopped = |_| Error::new(ErrorKind::Closed, "the runtime has stopped");
        let whole = (unpacked.await.map_err(stopped)?).filter(|text| text.len() == most);
        whole.ok_or_else(|| Error::damaged("the payload does not decompress").with_journal(&id))
    }
}

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        let message = format!("a payload has {bytes} bytes; the limit is {MAX_BYTES}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

async fn write(env: &Env, folder: &str, packed: Bytes) -> Result<Arc<str>> {
    let path = insist(&env.store, || async {
        let path = format!("{folder}{}-{}", env.now_ms(), names::random());
        let mut journal = env.writer(&env.names.journal(&path)?, FORMAT).await?;
        journal.replace(packed.clone()).await.map(|()| path)
    });
    let path = path.await?;
    metrics::counter!("journal_taskhub_large_payloads_total").increment(1);
    Ok(path.into())
}

fn folder_of(instance: &str) -> String {
    format!("{PAYLOADS}{}/", names::key(instance))
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// When the payload at a path was written.
pub(crate) fn written_at(path: &str) -> Option<u64> {
    let (_, name) = path.rsplit_once('/')?;
    name.split_once('-')?.0.parse().ok()
}
