use serde_json::{Value, json};

/// A tool, as a model is told of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    /// The name to call it by.
    pub name: &'static str,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
    /// It changes nothing. Every other tool can destroy data.
    pub read_only: bool,
}

impl Definition {
    /// An entry of MCP's `tools/list`.
    pub fn to_mcp(&self) -> Value {
        json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": self.input_schema,
            "annotations": {
                "readOnlyHint": self.read_only,
                "destructiveHint": !self.read_only,
                "openWorldHint": self.name == "execute",
            },
        })
    }

    /// An entry of `tools` in OpenAI's Chat Completions API.
    pub fn to_openai(&self) -> Value {
        let function = json!({
            "name": self.name,
            "description": self.description,
            "parameters": self.input_schema,
        });
        json!({"type": "function", "function": function})
    }

    /// An entry of `tools` in OpenAI's Responses API.
    pub fn to_openai_responses(&self) -> Value {
        json!({
            "type": "function",
            "name": self.name,
            "description": self.description,
            "parameters": self.input_schema,
            // The default is strict, under which no argument may be left out.
            "strict": false,
        })
    }

    /// An entry of `functionDeclarations` in Google's Gemini API.
    pub fn to_gemini(&self) -> Value {
        let mut parameters = self.input_schema.clone();
        allow_other_properties(&mut parameters);
        json!({"name": self.name, "description": self.description, "parameters": parameters})
    }

    /// An entry of `tools` in Anthropic's Messages API. Its own tools go by their type, which
    /// brings the description and the schema that its models were trained on.
    pub fn to_anthropic(&self) -> Value {
        match self.name {
            "memory" => return json!({"type": "memory_20250818", "name": self.name}),
            "str_replace_based_edit_tool" => {
                return json!({"type": "text_editor_20250728", "name": self.name});
            }
            _ => {}
        }
        json!({
            "name": self.name,
            "description": self.description,
            "input_schema": self.input_schema,
        })
    }
}

/// Gemini refuses a schema that has `additionalProperties`.
fn allow_other_properties(schema: &mut Value) {
    if let Value::Object(keywords) = schema {
        keywords.retain(|keyword, _| keyword != "additionalProperties");
        keywords.values_mut().for_each(allow_other_properties);
    }
}
