import { readFileSync } from "node:fs";
import OpenAI from "openai";

const { config, task } = JSON.parse(readFileSync(0, "utf8"));
const client = new OpenAI();
const model = config.small ? "gpt-4o-mini" : "gpt-4o";
const tools = [{ type: "function", function: { name: "look_up", parameters: { type: "object" } } }];

async function answer() {
  if (task.way === 0) {
    return (await client.responses.create({ model, input: task.question })).output_text;
  }
  const messages = [{ role: "user", content: task.question }];
  const { message } = (await client.chat.completions.create({ model, messages, tools })).choices[0];
  messages.push(message, { role: "tool", tool_call_id: message.tool_calls[0].id, content: "42" });
  let text = "";
  for await (const chunk of await client.chat.completions.create({ model, messages, stream: true })) {
    text += chunk.choices[0].delta.content ?? "";
  }
  return text;
}

console.log(JSON.stringify(await answer()));
