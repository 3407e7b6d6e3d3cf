//! A source's sizes, times and tags, which change when it is overwritten.

use std::fs;
use std::path::{Path, PathBuf};

use crate::failure::Failure;
use crate::https::WebFile;
use crate::names::parts;
use crate::s3::S3Place;
use crate::settings::Settings;
use crate::source::{Kind, Source};
use crate::web::Web;

pub(crate) fn stamp(settings: &Settings, source: &Source) -> Result<String, Failure> {
    let place = source.place;
    match source.kind {
        Kind::Web => WebFile::parse(place)?.stamp(&Web::new(settings)?),
        Kind::S3 => S3Place::parse(place, settings)?.stamp(&Web::new(settings)?),
        _ => Ok(of_path(place)),
    }
}

fn of_path(place: &str) -> String {
    let path = Path::new(place);
    let mut files: Vec<PathBuf> = match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => parts(place).into_iter().map(Into::into).collect(),
    };
    files.sort();
    let stamp = |file: &PathBuf| file.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok();
    format!("{:?}", files.iter().map(stamp).collect::<Vec<_>>())
}
