// The refund agent on OpenAI's Node client, streaming. NODE_AGENT_MODULES has that package.
import { createRequire } from "node:module";

const OpenAI = createRequire(`${process.env.NODE_AGENT_MODULES}/`)("openai");
const client = new OpenAI();
const tools = {
  get_order: ({ order }) => ({ order, total: order === "A-1" ? 4999 : 12 }),
  refund: ({ amount }) => ({ refunded: amount }),
};
const offered = Object.keys(tools).map((name) => ({ type: "function", function: { name } }));
const messages = [
  { role: "system", content: "Be brief." },
  { role: "user", content: "Refund order A-1." },
];
for (;;) {
  const stream = client.chat.completions.stream({ model: "m", messages, tools: offered });
  const reply = await stream.finalMessage();
  if (!reply.tool_calls?.length) {
    console.log(reply.content);
    break;
  }
  messages.push(reply);
  for (const call of reply.tool_calls) {
    const result = tools[call.function.name](JSON.parse(call.function.arguments));
    messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify(result) });
  }
}
