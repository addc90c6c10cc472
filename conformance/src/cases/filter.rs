//! The filter in a call's context, on which permissions rest.

use agentfs_core::{
    Action, BackendExt, CallContext, DeleteOptions, DownloadOptions, EditOptions, ErrorKind::*,
    GlobOptions, GrepOptions, LsOptions, NodeChange, ReadOptions, Replacement, StatOptions, Tally,
    Upload, UploadOptions, WriteOptions,
};

use crate::{
    case::DELETE,
    fixture::{Fixture, Hide, fails, hiding, lines, p},
};

cases!(
    #[rules(A3)]
    async fn hidden_paths_use_up_no_cap(fs: Fixture) {
        fs.touch(&["/d/a/1", "/d/a/2", "/d/b"]).await?;
        let listing = fs.ls(&p("/d"), LsOptions::new().limit(1).context(hiding("/d/a"))).await?;
        assert_eq!((listing.entries[0].path.as_str(), listing.next), ("/d/b", None));
        let files = fs.glob(&p("/"), GlobOptions::all().limit(1).context(hiding("/d/a"))).await?;
        assert_eq!((files.files[0].path.as_str(), files.gaps.is_partial()), ("/d/b", false));
        let found =
            fs.grep(&p("/"), GrepOptions::new("x").limit(1).context(hiding("/d/a"))).await?;
        assert_eq!((lines(&found), found.gaps.is_partial()), (vec!["/d/b:1:x".to_owned()], false));
    }

    #[rules(A1, A3)]
    async fn a_hidden_path_is_denied_whether_or_not_it_exists(fs: Fixture) {
        fs.touch(&["/s/file", "/s/dir/a"]).await?;
        for path in ["/s/file", "/s/dir", "/s/missing"].map(p) {
            let context = || hiding("/s");
            let edit = EditOptions::new([Replacement::new("x", "y")]).context(context());
            let upload = Upload::new(path.clone(), "y");
            fails(PermissionDenied, fs.stat(&path, StatOptions::new().context(context())).await);
            fails(PermissionDenied, fs.ls(&path, LsOptions::new().context(context())).await);
            fails(PermissionDenied, fs.read(&path, ReadOptions::new().context(context())).await);
            fails(PermissionDenied, fs.glob(&path, GlobOptions::all().context(context())).await);
            fails(PermissionDenied, fs.grep(&path, GrepOptions::new("x").context(context())).await);
            fails(
                PermissionDenied,
                fs.download_one(&path, DownloadOptions::new().context(context())).await,
            );
            fails(
                PermissionDenied,
                fs.write(&path, "y", WriteOptions::new().context(context())).await,
            );
            fails(PermissionDenied, fs.edit(&path, edit).await);
            fails(
                PermissionDenied,
                fs.upload_one(upload, UploadOptions::new().context(context())).await,
            );
        }
        assert_eq!(fs.search("x").await?.files.len(), 2);
    }

    #[rules(A3, L1)]
    async fn a_page_is_full_however_many_names_are_hidden(fs: Fixture) {
        let names: Vec<_> = (0..40).map(|n| format!("/d/{n:02}")).collect();
        fs.touch(&names).await?;
        let mut context = hiding(&names[1]);
        for name in &names[2..38] {
            context.filter = context.filter.and(Hide(p(name)));
        }
        let first = fs.ls(&p("/d"), LsOptions::new().limit(2).context(context.clone())).await?;
        assert!(first.entries.iter().map(ToString::to_string).eq(["/d/00", "/d/38"]));
        let options = LsOptions::new().limit(2).after(first.next.unwrap()).context(context);
        let second = fs.ls(&p("/d"), options).await?;
        assert_eq!((second.entries.len(), second.next), (1, None));
    }

    #[rules(A3, G1)]
    async fn totals_count_what_a_glob_would_list(fs: Fixture) {
        fs.touch(&["/d/a", "/d/.b", "/d/e/c", "/other"]).await?;
        let totals = GlobOptions::all().only_totals(true);
        assert_eq!(fs.glob(&p("/d"), totals.clone()).await?.totals(), Tally::new(3, 6));
        assert_eq!(
            fs.glob(&p("/"), totals.clone().context(hiding("/d/e"))).await?.totals(),
            Tally::new(3, 6)
        );
        fails(NotFound, fs.glob(&p("/missing"), totals).await);
    }

    #[rules(P7)]
    async fn totals_leave_out_what_keeps_a_mode(fs: Fixture) {
        fs.touch(&["/d/a", "/d/b"]).await?;
        let mut change = NodeChange::default();
        change.mode = Some(0o600);
        fs.perform_on_nodes(&p("/d/a"), Action::Change(change), CallContext::new()).await?;
        let totals = GlobOptions::all().only_totals(true);
        assert_eq!(fs.glob(&p("/"), totals).await?.totals(), Tally::new(2, 4));
    }

    #[rules(A2, D1)]
    #[needs(DELETE)]
    async fn a_delete_under_a_filter_leaves_no_directory(fs: Fixture) {
        fs.touch(&["/d/a", "/d/e/f/b", "/d/e/c", "/d.txt"]).await?;
        let options = DeleteOptions::new().context(hiding("/d/e/never"));
        assert_eq!(fs.delete(&p("/d"), options).await?.files, 3);
        assert_eq!(fs.names("/").await?, ["d.txt"]);
    }

    #[rules(A2)]
    #[needs(DELETE)]
    async fn a_delete_that_would_reach_a_hidden_file_does_nothing(fs: Fixture) {
        fs.touch(&["/d/a", "/d/m/keep", "/d/z", "/e/a"]).await?;
        let delete = async |path| {
            fs.delete(&p(path), DeleteOptions::new().context(hiding("/d/m/keep"))).await
        };
        for path in ["/", "/d"] {
            assert!(!fails(PermissionDenied, delete(path).await).contains("keep"));
        }
        fails(PermissionDenied, delete("/d/m/keep").await);
        assert_eq!(delete("/e").await?.files, 1);
        assert_eq!(fs.all_files().await?, ["/d/a", "/d/m/keep", "/d/z"]);
    }
);
