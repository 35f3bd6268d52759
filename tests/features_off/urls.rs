//! A URL whose feature is off. Run it as `scripts/test` does: `--workspace` would turn them on.

use duewheel::tasks::Store;

#[tokio::test]
async fn the_error_names_the_feature_and_no_file_is_made() {
    let directory = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite:{}/shop.db", directory.path().display());
    for (url, feature) in [
        (&*sqlite, "`sqlite` feature"),
        ("redis://:secret@127.0.0.1:0", "`redis` feature"),
        ("postgres://u:secret@127.0.0.1:0", "`postgres` feature"),
        ("rediss://:secret@127.0.0.1:0", "`redis` feature"),
    ] {
        let error = Store::open(url).await.unwrap_err();
        assert!(error.is_invalid_input(), "{error:?}");
        assert!(error.to_string().contains(feature), "{error}");
        assert!(!format!("{error:?}").contains("secret"), "{error:?}");
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
