//! The servers that `scripts/tools.sh` installs, on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/tools.sh");
    let output = Command::new(script).arg("sources").stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script} failed");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
});

pub fn tool(name: &str) -> Command {
    let mut command = Command::new(TOOLS.join(name));
    command.env_clear().env("HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

pub struct RealServer {
    pub address: String,
    process: Child,
}

impl RealServer {
    /// `address_flag` takes the address to listen on.
    pub fn start(name: &str, args: &[&str], address_flag: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = tool(name);
        command.args(args).args([address_flag, &address]).stderr(Stdio::null());
        let mut server = Self { address, process: command.spawn().unwrap() };
        let deadline = Instant::now() + Duration::from_mins(1);
        while TcpStream::connect(&server.address).is_err() {
            assert!(server.process.try_wait().unwrap().is_none(), "{command:?} ended");
            assert!(Instant::now() < deadline, "{command:?} does not listen");
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }
}

impl Drop for RealServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
