//! A saved slot is refused, or else the engine restores it and holds exactly its tokens.

use penstock_engine::{Request, TenantId, Work};
use penstock_http::slot_file;

use crate::Target;
use crate::fixtures::{SERVED, finishes, sealed, share, survives, unsealed};

pub const TARGET: Target = Target { run, seeds, words: || vec!["PENSLOT\n".into()] };

fn run(bytes: &[u8]) -> bool {
    drop(slot_file::parse(bytes));
    let Ok(saved) = slot_file::parse(&sealed(bytes)) else { return false };
    let (engine, tenant, mut tokens) = (&SERVED.0, TenantId::default(), saved.tokens.clone());
    match wait(engine.restore_slot(0, tenant, saved, &share())) {
        Ok(restored) => tokens.truncate(restored),
        Err(error) => return survives(&error),
    }
    assert_eq!(wait(engine.save_slot(0, tenant, &share())).unwrap().tokens, tokens);
    assert_eq!(wait(engine.erase_slot(0, tenant)), Ok(tokens.len()));
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let saved = |length: u32| {
        let mut request = Request::new(
            vec![(40..40 + length).collect::<Vec<_>>().into()],
            Work::Read { exports: false },
        );
        request.slot = Some(1);
        assert!(finishes(&SERVED.0, request));
        let slot = wait(SERVED.0.save_slot(1, TenantId::default(), &share())).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        slot_file::write(file.path(), &slot).unwrap();
        unsealed(std::fs::read(file.path()).unwrap())
    };
    [1, 3, 35].map(saved).into()
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}
