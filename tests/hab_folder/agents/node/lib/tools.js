import { spawnSync } from "node:child_process";

const parameters = { type: "object", properties: { command: { type: "string" } }, required: ["command"] };
export const tools = [{ type: "function", name: "bash", description: "Run it.", parameters, strict: false }];

export function bash({ command }) {
  const done = spawnSync("bash", ["-c", command], { encoding: "utf8" });
  return done.stdout + done.stderr;
}
