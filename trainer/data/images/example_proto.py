"""Defines the `tf.train.Example` message, so that reading a TFRecord does not need TensorFlow."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# The part of the schema that images and labels use.
_SCHEMA = """
name: "example.proto"
syntax: "proto3"
message_type {
  name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Ints"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature"
  field { name: "bytes_list" number: 1 type_name: ".Bytes" }
  field { name: "float_list" number: 2 type_name: ".Floats" }
  field { name: "int64_list" number: 3 type_name: ".Ints" }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Features.FeatureEntry" }
  nested_type {
    name: "FeatureEntry"
    options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: ".Features" } }
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
Example = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))
