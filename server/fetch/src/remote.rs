//! The fetch that every source but the hub shares.

use std::path::Path;

use crate::choice::Choice;
use crate::digest::Checksum;
use crate::download::{Download, RemoteFile};
use crate::failure::Failure;
use crate::headers::Headers;
use crate::job::{Goal, Job, Located, Pinned, stale};
use crate::names::without_secrets;
use crate::sink::Hashed;
use crate::source::pinned;
use crate::store::Store;
use crate::web::{Ask, Response, Web};

/// A place that holds a model. Making one costs no request.
pub(crate) trait Remote {
    /// Tells the place from one of the same name behind another endpoint.
    fn key(&self) -> String;

    fn choose(&mut self, web: &Web) -> Result<Choice, Failure>;

    fn describe(&self, web: &Web, name: &str) -> Result<RemoteFile, Failure>;

    fn read(&self, web: &Web, name: &str, ask: Ask) -> Result<Response, Failure>;

    /// Text that changes whenever one of these files does.
    fn versions(&self, web: &Web, names: &[String]) -> Result<String, Failure> {
        let line = |name: &String| {
            let file = self.describe(web, name)?;
            Ok(format!("{name} {:?} {:?}\n", file.size, file.version))
        };
        names.iter().map(line).collect()
    }

    /// Where the source has such a thing: before [`Self::choose`] only if the user wrote one.
    fn own_pin(&self) -> Option<OwnPin> {
        None
    }
}

/// A reference that cannot move.
pub(crate) struct OwnPin {
    pub uri: String,
    /// What the cache knows it by, under whichever name it came.
    pub key: String,
}

/// Makes the model's files in `folder`, without their weights, and gives the path to open.
pub(crate) fn headers(
    job: &Job,
    mut remote: impl Remote,
    folder: &Path,
) -> Result<Located, Failure> {
    let web = Web::new(job.settings)?;
    let choice = remote.choose(&web)?;
    let (describe, read) = (&|name: &str| remote.describe(&web, name), &|name: &str, ask: Ask| {
        remote.read(&web, name, ask)
    });
    let path = Headers { folder, describe, read }.write(&choice)?;
    Ok(Located::new(path, remote.own_pin().map_or_else(|| job.source.place.into(), |it| it.uri)))
}

pub(crate) fn fetch(job: &Job, mut remote: impl Remote) -> Result<Pinned, Failure> {
    let store = Store::new(job.settings)?;
    let (pin, uri) = remote.own_pin().map(|it| (it.key, it.uri)).unzip();
    let pin = pin.or_else(|| Some(pinned(&remote.key(), job.source.pin.as_ref()?)));
    let cached = store.find(pin.as_ref().unwrap_or(&remote.key()));
    let model = match cached {
        Some(found) if pin.is_some() || job.goal == Goal::Open => {
            Ok(Pinned { uri: uri.unwrap_or(found.uri), ..found })
        }
        cached => match (download(job, &store, &mut remote), cached) {
            (Err(Failure::Transient(cause)), Some(found)) => Ok(stale(found, &cause)),
            (result, _) => result,
        },
    }?;
    // The store keeps no secret, but the URI may need one.
    let is_signed = without_secrets(job.source.place) != job.source.place;
    Ok(if is_signed {
        Pinned { uri: pinned(job.source.place, &model.sha256), ..model }
    } else {
        model
    })
}

fn download(job: &Job, store: &Store, remote: &mut impl Remote) -> Result<Pinned, Failure> {
    let Job { source, goal, progress, .. } = *job;
    let web = Web::new(job.settings)?;
    let is_moving = source.pin.is_none() && remote.own_pin().is_none();
    let choice = remote.choose(&web)?;
    let obtain = |file: &RemoteFile| {
        store.obtain(&remote.key(), file, &|ask| remote.read(&web, &file.name, ask), progress)
    };
    let names = choice.files(|index| Ok(store.blob(&obtain(&remote.describe(&web, index)?)?)))?;
    let files = names.iter().map(|name| remote.describe(&web, name));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    let is_vouched_for = files.iter().all(|file| file.stated().is_some());
    if let ([only], Some(pin)) = (&mut files[..], &source.pin) {
        only.checksum.get_or_insert_with(|| Checksum::Sha256(pin.clone()));
    }
    let uri =
        |digest: &str| remote.own_pin().map_or_else(|| pinned(source.place, digest), |it| it.uri);
    if goal == Goal::Pin && is_vouched_for {
        let pieces: Vec<_> = files.iter().filter_map(RemoteFile::stated).collect();
        return Ok(Pinned::of(&source.covered(pieces), None, uri));
    }

    progress.expect(files.iter().map(|file| file.size));
    if goal == Goal::Pin {
        let hash = |file: &RemoteFile| {
            let read = &|ask: Ask| remote.read(&web, &file.name, ask);
            let stream = || Download { file, read }.run(&mut Hashed::default(), progress);
            store.held(&remote.key(), file, progress).map_or_else(stream, Ok)
        };
        let pieces = files.iter().map(hash).collect::<Result<_, _>>()?;
        return Ok(Pinned::of(&source.covered(pieces), None, uri));
    }
    let pieces = source.covered(files.iter().map(obtain).collect::<Result<_, _>>()?);
    let fetched = Pinned::of(&pieces, None, uri);
    source.check(&fetched.sha256)?;
    let mut keys = vec![pinned(&remote.key(), &fetched.sha256)];
    keys.extend(remote.own_pin().map(|it| it.key));
    keys.extend(is_moving.then(|| remote.key()));
    store.keep(&keys, &fetched.uri, choice.entry, pieces)
}
