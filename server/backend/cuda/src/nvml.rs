//! Who else uses a GPU. NVML is optional, and in a container it may know ids but no names.

/// A clause such as `other processes on it: 71 (python, 3000 MiB)`.
#[cfg(target_os = "linux")]
pub fn other_processes(bus_id: &str) -> Option<String> {
    use nvml_wrapper::Nvml;
    use nvml_wrapper::enums::device::UsedGpuMemory;
    use nvml_wrapper::struct_wrappers::device::ProcessInfo;

    /// Enough for an error message.
    const MOST_LISTED: usize = 8;
    const LONGEST_NAME: usize = 128;

    let nvml = Nvml::init().ok()?;
    let processes = nvml.device_by_pci_bus_id(bus_id).ok()?.running_compute_processes().ok()?;
    let describe = |process: &ProcessInfo| {
        let name = nvml.sys_process_name(process.pid, LONGEST_NAME).ok();
        let name = name.map(|name| name.escape_debug().to_string());
        let size = match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(format!("{} MiB", bytes >> 20)),
            UsedGpuMemory::Unavailable => None,
        };
        match name.into_iter().chain(size).collect::<Vec<_>>().join(", ") {
            known if known.is_empty() => process.pid.to_string(),
            known => format!("{} ({known})", process.pid),
        }
    };
    let others = processes.iter().filter(|process| process.pid != std::process::id());
    let listed: Vec<_> = others.take(MOST_LISTED).map(describe).collect();
    (!listed.is_empty()).then(|| format!("other processes on it: {}", listed.join(", ")))
}

#[cfg(not(target_os = "linux"))]
pub fn other_processes(_: &str) -> Option<String> {
    None
}
