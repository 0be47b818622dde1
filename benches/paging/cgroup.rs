//! A memory cap: a new cgroup, v1 or v2, under the one that this process is in.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process,
};

use crate::Result;

/// Removed on drop. Its parent is never changed.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(cap: usize) -> Result<Self> {
        let parent = env::var_os("STOWAGE_CGROUP").map_or_else(own, |path| Ok(path.into()))?;
        let path = parent.join(format!("stowage-{}", process::id()));
        let help = "run as root, or set STOWAGE_CGROUP to a cgroup of yours that gives its \
                    children the memory controller";
        fs::create_dir(&path).map_err(|error| format!("{}: {error}; {help}", path.display()))?;
        let group = Self(path);
        let limits = ["memory.max", "memory.limit_in_bytes"].map(|name| group.0.join(name));
        let limit = limits.iter().find(|path| path.exists());
        fs::write(limit.ok_or(format!("no memory controller; {help}"))?, cap.to_string())?;
        // Kernel swap would be a way around the cap. These exist only where it is accounted.
        for (name, value) in [("memory.swap.max", 0), ("memory.memsw.limit_in_bytes", cap)] {
            if group.0.join(name).exists() {
                fs::write(group.0.join(name), value.to_string())?;
            }
        }
        Ok(group)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}

/// Moves this process into the cgroup at `path`.
pub fn join(path: &Path) -> Result<()> {
    Ok(fs::write(path.join("cgroup.procs"), process::id().to_string())?)
}

fn own() -> Result<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup")?;
    let find = |controller| {
        groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let path = format!("/sys/fs/cgroup/{controllers}{path}");
            controllers.split(',').any(|name| name == controller).then(|| path.into())
        })
    };
    Ok(find("memory").or_else(|| find("")).ok_or("this process is in no cgroup")?)
}
