package deploy

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

type composeFile struct {
	Services map[string]struct {
		Hostname                         string
		Environment                      map[string]string
		Command, Secrets, Volumes, Ports []string
	}
	Secrets map[string]struct{ File string }
}

func TestCompose(t *testing.T) {
	t.Parallel()
	var file composeFile
	must(t, yaml.Unmarshal([]byte(read(t, "compose.yaml")), &file))
	img, network, secrets := readImage(t), newNetwork(t), newSecrets(t)
	names := slices.Sorted(maps.Keys(file.Services))
	var containers []*machine
	for _, name := range names {
		service := file.Services[name]
		if service.Hostname != name {
			t.Errorf("%s would tell its peers to dial %q", name, service.Hostname)
		}
		m := network.add(service.Hostname, name)
		img.install(m)
		for variable, value := range service.Environment {
			m.env = append(m.env, variable+"="+value)
		}
		for _, volume := range service.Volumes {
			parts := strings.Split(volume, ":")
			if m.mountDirectory(parts[1]); strings.HasPrefix(parts[0], "./") {
				must(t, os.CopyFS(m.root+parts[1], os.DirFS(parts[0])))
			}
		}
		for _, secret := range service.Secrets {
			m.mountFile("/run/secrets/"+secret, secrets[strings.TrimPrefix(file.Secrets[secret].File, "./secrets/")])
		}
		containers = append(containers, m)
	}
	for i, m := range containers {
		m.start(img.argv(file.Services[names[i]].Command)...)
		if i > 0 {
			continue
		}
		m.awaitProbe("8080", "/healthz")
		if _, err := m.run(img.healthcheck...); err == nil {
			t.Error("a node is healthy without its peers")
		}
	}
	for i, m := range containers {
		m.await(img.healthcheck...)
		for _, published := range file.Services[names[i]].Ports {
			m.expectListener(published[strings.LastIndex(published, ":")+1:])
		}
	}
	expectOneCluster(t, containers)
	containers[0].expectCredentialsRequired()
	containers[0].expectACL()
}
