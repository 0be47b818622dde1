//! Fetches the model from the Hugging Face hub, once.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
/// How long the server may be silent. A slow download that gets on has no limit.
const PATIENCE: Duration = Duration::from_secs(30);

/// The directory in the user's cache that has the model's files. `HF_ENDPOINT` names a mirror.
pub fn model() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let directory = cache.context("no home directory; use --model")?.join("stowage").join(MODEL);
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    for name in FILES.into_iter().filter(|name| !directory.join(name).exists()) {
        let url = format!("{hub}/{MODEL}/resolve/main/{name}");
        download(&url, &directory, name, PATIENCE).with_context(|| {
            format!("cannot fetch {url} into {}; try again, or use --model", directory.display())
        })?;
    }
    Ok(directory)
}

/// The file gets its name only when it is whole, so an interrupted run fetches it again.
fn download(url: &str, directory: &Path, name: &'static str, patience: Duration) -> Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    #[allow(deprecated, reason = "a public download needs no post-quantum key exchange")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let agent = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(Some(patience))
        .timeout_connect(Some(patience))
        .timeout_per_write(Some(patience))
        .timeout_per_read(Some(patience))
        .build()
        .new_agent();
    let body = agent.get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(name);
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
    file.as_file().sync_all()?;
    file.persist(directory.join(name))?;
    bar.finish();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{
        io::{self, BufRead, BufReader, Write},
        net::TcpListener,
        thread,
        time::Duration,
    };

    #[test]
    fn a_server_that_falls_silent_is_an_error_that_leaves_no_file() {
        for said in ["", "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nthe start"] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("http://{}/model", listener.local_addr().unwrap());
            let server = thread::spawn(move || {
                let (mut client, _) = listener.accept().unwrap();
                BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
                client.write_all(said.as_bytes()).unwrap();
                // Hanging up in the end turns a client that waits for ever into another error.
                client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
                let _ = io::copy(&mut client, &mut io::sink());
            });
            let directory = tempfile::tempdir().unwrap();
            let error = super::download(&url, directory.path(), "model", Duration::from_secs(1));
            let error = format!("{:#}", error.unwrap_err());
            assert!(error.contains("timeout"), "{error}");
            assert_eq!(directory.path().read_dir().unwrap().count(), 0);
            server.join().unwrap();
        }
    }
}
