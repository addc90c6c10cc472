// Makes the calls in $JOB with one of MCP's TypeScript clients, and prints what came of them.

const { url, token, mode, calls } = JSON.parse(process.env.JOB);

const { Client, StreamableHTTPClientTransport } =
  mode === "sdk-1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const options = mode === "sdk-1" ? {} : { versionNegotiation: { mode } };
const client = new Client({ name: "test", version: "1" }, options);
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, args] of calls) {
  results.push(await client.callTool({ name, arguments: args }));
}
console.log(JSON.stringify({ protocol: transport.protocolVersion, tools, results }));
await client.close();
