# These addresses are placeholders. In real use, take them from the resources that create your machines.
variable "control_plane" {
  type    = map(string)
  default = { prod-1 = "203.0.113.11", prod-2 = "203.0.113.12", prod-3 = "203.0.113.13" }
}

variable "workers" {
  type    = map(string)
  default = { prod-4 = "203.0.113.21", prod-5 = "203.0.113.22", prod-6 = "203.0.113.23" }
}

output "nodes" {
  value = concat(
    [for name, address in var.control_plane : { name = name, address = address, role = ["controlplane", "etcd"] }],
    [for name, address in var.workers : { name = name, address = address, role = ["worker"] }],
  )
}
