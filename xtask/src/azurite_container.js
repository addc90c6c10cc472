// Creates the container `agentfs` in Azurite, which object_store cannot do. Arguments: port, key.
const [port, key] = process.argv.slice(1);
const headers = { "x-ms-date": new Date().toUTCString(), "x-ms-version": "2021-08-06" };
const signed = [
  "PUT" + "\n".repeat(11),
  ...Object.entries(headers).map((header) => header.join(":")),
  "/agentfs/agentfs/agentfs",
  "restype:container",
].join("\n");
const signature = require("crypto").createHmac("sha256", Buffer.from(key, "base64")).update(signed);
headers.authorization = `SharedKey agentfs:${signature.digest("base64")}`;
fetch(`http://127.0.0.1:${port}/agentfs/agentfs?restype=container`, { method: "PUT", headers }).then(
  (response) => process.exit(response.ok ? 0 : 1),
);
