package deploy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// object has the fields of a Service and of a StatefulSet that decide what runs.
type object struct {
	Kind     string
	Metadata metadata
	Spec     struct {
		ClusterIP       string `yaml:"clusterIP"`
		PublishNotReady bool   `yaml:"publishNotReadyAddresses"`
		Selector        map[string]any
		Ports           []struct {
			Target string `yaml:"targetPort"`
		}

		Replicas   int
		Management string `yaml:"podManagementPolicy"`
		Template   struct {
			Metadata metadata
			Spec     pod
		}
		Claims []struct{ Metadata metadata } `yaml:"volumeClaimTemplates"`
	}
}

type metadata struct {
	Name   string
	Labels map[string]any
}

type pod struct {
	Containers []container
	Volumes    []struct {
		Name   string
		Secret struct {
			Name string `yaml:"secretName"`
		}
	}
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        struct {
			Field struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Name   string
		Number string `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type probe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

func (c container) port(name string) string {
	for _, port := range c.Ports {
		if port.Name == name {
			return port.Number
		}
	}
	return ""
}

func (c container) target(p probe) (port, path string) { return c.port(p.Get.Port), p.Get.Path }

// environment expands $(NAME) as the kubelet does, from the variables before it.
func (c container) environment(podIP string) (env []string) {
	var earlier []string
	for _, variable := range c.Env {
		value := strings.NewReplacer(earlier...).Replace(variable.Value)
		if variable.From.Field.Path == "status.podIP" {
			value = podIP
		}
		earlier = append(earlier, "$("+variable.Name+")", value)
		env = append(env, variable.Name+"="+value)
	}
	return env
}

// readManifest returns the StatefulSet, and the Services that select its pods.
func readManifest(t *testing.T) (set object, services []object) {
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, "kubernetes.yaml"))); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		switch o.Kind {
		case "StatefulSet":
			set = o
		case "Service":
			services = append(services, o)
		}
	}
	for _, service := range services {
		if !maps.Equal(service.Spec.Selector, set.Spec.Template.Metadata.Labels) {
			t.Fatalf("the Service %s does not select the pods", service.Metadata.Name)
		}
	}
	return set, services
}

// schedule makes the pods of a StatefulSet, and starts none.
func schedule(t *testing.T, img image, set object, services []object) (pods []*machine) {
	network, secrets, spec := newNetwork(t), newSecrets(t), set.Spec.Template.Spec
	secrets["acl.txt"] = read(t, "acl/acl.txt")
	var names []string // that lead to a pod before it is ready
	for _, service := range services {
		if service.Spec.ClusterIP == "None" && service.Spec.PublishNotReady {
			names = append(names, service.Metadata.Name)
		}
	}
	for i := range set.Spec.Replicas {
		ip := fmt.Sprint("192.0.2.", i+1)
		hostname, aliases := fmt.Sprint(set.Metadata.Name, "-", i), append(slices.Clone(names), ip)
		for _, name := range names {
			aliases = append(aliases, hostname+"."+name)
		}
		m := network.add(hostname, aliases...)
		img.install(m)
		m.env = append(m.env, spec.Containers[0].environment(ip)...)
		// Service links are off, and must do no harm if someone turns them on.
		m.env = append(m.env, "BRAIDMQ_SERVICE_HOST=192.0.2.100", "BRAIDMQ_SERVICE_PORT_MQTT=1883")
		for _, mount := range spec.Containers[0].Mounts {
			for _, claim := range set.Spec.Claims {
				if claim.Metadata.Name == mount.Name {
					m.mountDirectory(mount.Path)
					m.mountDirectory(mount.Path + "/lost+found")
				}
			}
			for _, volume := range spec.Volumes {
				if volume.Name == mount.Name && volume.Secret.Name == "braidmq" {
					for name, content := range secrets {
						m.mountFile(mount.Path+"/"+name, content)
					}
				}
			}
		}
		pods = append(pods, m)
	}
	return pods
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	img := readImage(t)
	set, services := readManifest(t)
	pods, c := schedule(t, img, set, services), set.Spec.Template.Spec.Containers[0]

	for _, founder := range pods {
		if !slices.ContainsFunc(founder.env, func(variable string) bool {
			return strings.HasPrefix(variable, "BRAIDMQ_JOIN=") && strings.Contains(variable, founder.hostname+".")
		}) {
			t.Errorf("BRAIDMQ_JOIN does not name %s, so new pods could found a cluster while it has no address", founder.hostname)
		}
	}

	// Alone, a pod must be left running, and get no clients.
	first := pods[0]
	first.start(img.argv(c.Args)...)
	first.awaitProbe(c.target(c.Startup))
	must(t, first.probe(c.target(c.Liveness)))
	if first.probe(c.target(c.Readiness)) == nil {
		t.Error("a pod is ready without its peers")
	}
	if set.Spec.Management != "Parallel" {
		t.Fatal("the second pod would wait for the first to be ready")
	}
	for _, m := range pods[1:] {
		m.start(img.argv(c.Args)...)
	}
	for _, m := range pods {
		m.awaitProbe(c.target(c.Readiness))
	}
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			first.expectListener(c.port(port.Target))
		}
	}
	expectOneCluster(t, pods)
	first.expectCredentialsRequired()
	first.expectACL()
	_, err := first.braidmq("reload")
	must(t, err)

	// One step of a rolling update, in which the pod gets new addresses.
	last := pods[len(pods)-1]
	last.stop()
	clear(last.ports)
	last.start(img.argv(c.Args)...)
	last.awaitProbe(c.target(c.Readiness))
	last.expectGreeting(password)
}
