//! Atomic writes.

use std::{fs, io};

use eigenfit::files::write_atomically;

#[test]
fn a_failed_write_keeps_the_old_file_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.json");
    write_atomically(&path, |writer| writer.write_all(b"old")).unwrap();
    let failed = write_atomically(&path, |writer| {
        writer.write_all(&[0; 1 << 20])?;
        Err(io::Error::other("disk full"))
    });
    assert!(failed.unwrap_err().to_string().ends_with("model.json: disk full"));
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert!(write_atomically(folder.path(), |_| Ok(())).is_err());
    assert!(write_atomically(folder.path().join("absent/file"), |_| Ok(())).is_err());
}

#[cfg(unix)]
#[test]
fn permissions_and_links_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [plain, file, link] = ["plain", "file", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    symlink("file", &link).unwrap();
    write_atomically(&link, |writer| writer.write_all(b"first")).unwrap();
    assert_eq!(mode(&file), mode(&plain));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    write_atomically(&link, |writer| writer.write_all(b"second")).unwrap();
    assert_eq!((mode(&file), link.is_symlink(), fs::read(&file).unwrap()), (0o640, true, b"second".into()));
}

#[cfg(unix)]
#[test]
fn an_open_descriptor_is_written_to_and_not_replaced() {
    use std::io::{Read, Seek};
    use std::os::fd::AsRawFd;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write_atomically(format!("/dev/fd/{}", file.as_raw_fd()), |writer| writer.write_all(b"text")).unwrap();
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    assert_eq!(text, "text");
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_has_no_name_until_it_is_complete() {
    let folder = tempfile::tempdir().unwrap();
    let count = || folder.path().read_dir().unwrap().count();
    let write = |file: &mut (dyn std::io::Write + Send)| write!(file, "{}", count());
    eigenfit::files::write_atomically(folder.path().join("out"), write).unwrap();
    assert_eq!((std::fs::read_to_string(folder.path().join("out")).unwrap(), count()), ("0".into(), 1));
}
