//! Moving and copying in one transaction. A move changes paths, and leaves contents where they are.

use agentfs_core::Result;
use agentfs_kit::{Transfer, TransferredFile, micros};
use serde_json::{Value, json};
use sqlx::SqliteConnection;

use super::errors::convert;

/// A file is replaced only by one that is still there to take its place.
const DELETE_REPLACED: &str = "
    DELETE FROM files WHERE namespace = ?1 AND path IN (
      SELECT value ->> 1 FROM json_each(?2)
      CROSS JOIN files ON namespace = ?1 AND files.path = value ->> 0
    )";
/// Every row conflicts, and so is an update. `UPDATE ... FROM` would be planned as a pass over the
/// whole list for each row of the table.
const MOVE: &str = "
    INSERT INTO files (id, namespace, path, size, version, created, modified)
    SELECT files.id, ?1, value ->> 1, size, value ->> 2, created, modified FROM json_each(?2)
    CROSS JOIN files ON namespace = ?1 AND files.path = value ->> 0 WHERE TRUE
    ON CONFLICT (id) DO UPDATE SET path = excluded.path, version = excluded.version";
const COPY_FILES: &str = "
    INSERT INTO files (namespace, path, size, version, created, modified, scheme, signature)
    SELECT ?1, value ->> 1, size, value ->> 2, ?3, ?3, scheme, signature FROM json_each(?2)
    CROSS JOIN files ON namespace = ?1 AND files.path = value ->> 0";
const COPY_CONTENTS: &str = "
    INSERT INTO contents
    SELECT copy.id, (SELECT bytes FROM contents WHERE contents.id = original.id) FROM json_each(?2)
    CROSS JOIN files original ON original.namespace = ?1 AND original.path = value ->> 0
    CROSS JOIN files copy ON copy.namespace = ?1 AND copy.path = value ->> 1";

/// Gives how many files went. `connection` must hold the write lock.
pub(super) async fn run(
    connection: &mut SqliteConnection,
    namespace: &str,
    transfer: &Transfer,
) -> Result<u64> {
    let describe = |file: &TransferredFile| json!([file.from.path, file.to, file.version]);
    let files = transfer.files.iter().map(describe).collect::<Value>().to_string();
    let obstacle: Option<(String, String)> = sqlx::query_as(include_str!("obstacle.sql"))
        .bind(namespace)
        .bind(&files)
        .bind(json!(transfer.parents()).to_string())
        .bind((!transfer.overwrite).then_some(transfer.destination.as_str()))
        .fetch_optional(&mut *connection)
        .await
        .map_err(convert)?;
    if let Some((what, path)) = obstacle {
        return Err(transfer.obstacle(&what, &path));
    }

    let statement = |sql: &'static str| sqlx::query(sql).bind(namespace).bind(&files);
    if transfer.overwrite {
        statement(DELETE_REPLACED).execute(&mut *connection).await.map_err(convert)?;
    }
    if transfer.is_move {
        return Ok(statement(MOVE).execute(connection).await.map_err(convert)?.rows_affected());
    }
    let copy = statement(COPY_FILES).bind(micros::from_time(transfer.time));
    let copied = copy.execute(&mut *connection).await.map_err(convert)?;
    statement(COPY_CONTENTS).execute(connection).await.map_err(convert)?;
    Ok(copied.rows_affected())
}
