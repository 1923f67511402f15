// A tool loop on the Responses API. Usage: npm start < task.txt
import { text } from "node:stream/consumers";
import OpenAI from "openai";
import { bash, tools } from "./lib/tools.js";

const client = new OpenAI();
let input = await text(process.stdin);
let response;
do {
  const request = { model: "gpt-5-mini", input, tools, previous_response_id: response?.id };
  response = await client.responses.stream(request).finalResponse();
  input = response.output
    .filter((item) => item.type === "function_call")
    .map((call) => ({ type: "function_call_output", call_id: call.call_id, output: bash(JSON.parse(call.arguments)) }));
} while (input.length);
console.log(response.output_text);
