"""The protobuf messages of records and label maps, declared here to spare importing TensorFlow."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_DECLARATIONS = """
name: "tfrcnn.proto" syntax: "proto3"
message_type { name: "Bytes"
  field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "Floats"
  field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Integers"
  field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Integers" oneof_index: 0 } }
message_type { name: "Features"
  field { name: "feature" number: 1 type_name: "FeatureEntry" label: LABEL_REPEATED }
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" } } }
message_type { name: "Example"
  field { name: "features" number: 1 type_name: "Features" } }

message_type { name: "LabelMapItem"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT32 }
  field { name: "display_name" number: 3 type: TYPE_STRING } }
message_type { name: "LabelMap"
  field { name: "item" number: 1 type_name: "LabelMapItem" label: LABEL_REPEATED } }
"""

_FILE = descriptor_pool.DescriptorPool().AddSerializedFile(
    text_format.Parse(_DECLARATIONS, descriptor_pb2.FileDescriptorProto()).SerializeToString()
)
Example: Any = message_factory.GetMessageClass(_FILE.message_types_by_name["Example"])
LabelMap: Any = message_factory.GetMessageClass(_FILE.message_types_by_name["LabelMap"])
