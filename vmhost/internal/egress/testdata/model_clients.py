"""Calls a server with Anthropic's and OpenAI's libraries, which take their keys from variables."""

import sys

import anthropic
import openai

url = sys.argv[1]
question = {"model": "test", "max_tokens": 9, "messages": [{"role": "user", "content": "hello"}]}
claude = anthropic.Anthropic(base_url=url, max_retries=0)


def streamed(name, text):
    print(name, "streams:", text)
    if text == "first":
        claude.post("/go-on", cast_to=object)


for client in claude, anthropic.AnthropicFoundry(base_url=url + "/foundry", max_retries=0):
    name = type(client).__name__
    print(f"{name}:", client.messages.create(**question).content[0].text)
    with client.messages.stream(**question) as stream:
        for text in stream.text_stream:
            streamed(name, text)

gpt = openai.OpenAI(base_url=url + "/v1", max_retries=0)
print("OpenAI:", gpt.chat.completions.create(**question).choices[0].message.content)
for chunk in gpt.chat.completions.create(**question, stream=True):
    streamed("OpenAI", chunk.choices[0].delta.content)

azure = openai.AzureOpenAI(azure_endpoint=url, api_version="1", max_retries=0)
print("AzureOpenAI:", azure.chat.completions.create(**question).choices[0].message.content)

try:
    claude.with_options(api_key="its-own").messages.create(**question)
except anthropic.AuthenticationError as error:
    print("its own key:", error.body)
