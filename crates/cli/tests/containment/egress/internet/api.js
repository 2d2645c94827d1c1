// A server that takes keys, in HTTP/1.1 and HTTP/2. It prints each request, and repeats a key in many ways.
const { spawn } = require("child_process");
const crypto = require("crypto");
const fs = require("fs");
const http = require("http");
const http2 = require("http2");
const zlib = require("zlib");

const pause = () => new Promise((resolve) => setTimeout(resolve, 5));
const waiting = new Map();

function keyOf({ headers }) {
  const [scheme, word] = (headers.authorization ?? `Key ${headers["x-api-key"]}`).split(" ");
  return scheme === "Basic" ? Buffer.from(word, "base64").toString().split(":")[1] : word;
}

function log({ method, url, headers, trailers, httpVersion }, body = "") {
  fs.writeSync(1, JSON.stringify({ method, url, headers, trailers, httpVersion, body }) + "\n");
}

async function trickle(response, bytes) {
  for (const byte of Buffer.from(bytes)) {
    response.write(Buffer.of(byte));
    await pause();
  }
}

const compressed = (name, pack, header = "content-encoding") => (response, key) =>
  response.writeHead(200, { [header]: name }).end(pack(`<${key}>`));

const ECHOES = {
  plain: (response, key) => response.end(`<${key}>`),
  base64: (response, key) => response.end(["", "a", "ab"].map((start) => btoa(`${start}${key}.`)).join(" ")),
  whole: (response, _, { authorization }) => response.end(`${btoa(authorization)} ${Buffer.from(authorization).toString("hex")}`),
  pieces: (response, key) => trickle(response, `<${key}>`).then(() => response.end()),
  gzip: compressed("gzip", zlib.gzipSync),
  deflate: compressed("deflate", zlib.deflateSync),
  brotli: compressed("br", zlib.brotliCompressSync),
  grpc: compressed("gzip", zlib.gzipSync, "grpc-encoding"),
  header: (response, key) => response.writeHead(200, { "x-said": `<${key}>`, [`x-${key}`]: "1" }).end(),
  trailer(response, key) {
    response.writeHead(200, { trailer: "x-said" }).write("a");
    response.addTrailers({ "x-said": `<${key}>` });
    response.end();
  },
  status: (response, key) => response.writeHead(200, key).end(),
  broken: (response, key) => trickle(response, `<${key.slice(0, -1)}`).then(() => response.destroy(new Error())),
};

function serveGit(request, response, body) {
  const [path, query = ""] = request.url.slice("/git".length).split("?");
  const env = {
    GIT_PROJECT_ROOT: "pushed",
    GIT_HTTP_EXPORT_ALL: "1",
    REMOTE_USER: "user",
    PATH_INFO: path,
    QUERY_STRING: query,
    REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers["content-type"] ?? "",
    PATH: process.env.PATH,
  };
  const [git, chunks] = [spawn("git", ["http-backend"], { env }), []];
  git.stdin.on("error", () => {}).end(body);
  git.stdout.on("data", (chunk) => chunks.push(chunk));
  git.on("close", () => {
    const all = Buffer.concat(chunks);
    response.writeHead(200, { "content-type": /Content-Type: (\S+)/.exec(all)[1] });
    response.end(all.subarray(all.indexOf("\r\n\r\n") + 4));
  });
}

function answer(request, response, body) {
  const url = new URL(request.url, "http://a");
  const [, route, detail] = url.pathname.split("/");
  const key = keyOf(request);
  if (route === "echo") return ECHOES[detail](response, key, request.headers);
  if (route === "redirect") return response.writeHead(307, { location: url.searchParams.get("to") }).end();
  if (route === "events") {
    waiting.set(detail, response);
    return response.writeHead(200, { "content-type": "text/event-stream" }).write("data: first\n\n");
  }
  if (route === "release") return waiting.get(detail).end("data: last\n\n"), response.end();
  if (route === "headers") {
    const headers = Array.from({ length: 120 }, (_, number) => [`x-${number}`, "a".repeat(200)]);
    return response.writeHead(200, Object.fromEntries(headers)).end("many\n");
  }
  if (route === "files") return response.end(`${request.method} ${url.pathname}\n`);
  if (!key?.startsWith("decoy")) {
    return response.writeHead(401, { "www-authenticate": 'Basic realm="a"' }).end("stranger\n");
  }
  if (route === "git") return serveGit(request, response, body);
  response.end(`welcome in ${request.httpVersion}\n`);
}

function onRequest(request, response) {
  if (request.url === "/mirror") return request.pipe(response);
  if (request.url === "/early") return response.writeHead(413).end("too large\n");
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => {
    log(request, Buffer.concat(chunks).toString());
    answer(request, response, Buffer.concat(chunks));
  });
}

// Repeats the key as one message in two frames, and then answers whatever comes.
function onUpgrade(request, socket) {
  log(request);
  const frame = (first, text) => Buffer.concat([Buffer.of(first, text.length), Buffer.from(text)]);
  const hash = crypto.createHash("sha1").update(`${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`);
  const text = `<${keyOf(request)}>`;
  socket.write(`HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${hash.digest("base64")}\r\n\r\n`);
  socket.write(Buffer.concat([frame(0x01, text.slice(0, 9)), frame(0x80, text.slice(9))]));
  socket.on("data", (bytes) => socket.end(frame(0x81, `heard ${bytes.length}`)));
}

function listen(port, certificate) {
  const files = certificate && { cert: fs.readFileSync(`${certificate}.pem`), key: fs.readFileSync(`${certificate}.key`) };
  const server = files ? http2.createSecureServer({ ...files, allowHTTP1: true }) : http.createServer();
  return new Promise((resolve) => server.on("request", onRequest).on("upgrade", onUpgrade).listen(port, resolve));
}

// Tests break connections on purpose.
process.on("uncaughtException", () => {});
Promise.all([listen(9080), listen(9443, "site"), listen(9444, "site"), listen(9445, "impostor")]).then(() =>
  fs.writeSync(1, '"listening"\n'),
);
