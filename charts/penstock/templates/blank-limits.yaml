{{- /* A definition's own rules cannot see a blank value, and `kubectl apply` sends it only in its annotation. */}}
{{- if .Values.crd.install }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: penstock-blank-limits
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [penstock.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [inferenceservices]
  variables:
    - name: applied
      expression: object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
    - name: appliedBefore
      expression: >-
        oldObject == null ? '' :
        oldObject.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
    - name: blank
      expression: >-
        (variables.applied == variables.appliedBefore ? [] :
          variables.applied.findAll('"limits":[{][^{}]*":null').map(it, it.find('[^"]+":null$').split('"')[0])) +
        object.spec.?tenants.orValue([]).filter(it, has(it.limits))
          .map(it, it.limits.filter(name, it.limits[name] == null)).filter(names, size(names) > 0).map(names, names[0])
    - name: limitedBefore
      expression: >-
        oldObject == null ? [] :
        oldObject.spec.?tenants.orValue([]).filter(it, has(it.limits) && size(it.limits) > 0).map(it, it.name)
  validations:
    - expression: size(variables.blank) == 0
      messageExpression: "'limits.' + variables.blank[0] + ' is blank; for no limit, leave it out'"
      message: a limit is blank; for no limit, leave it out
    # A merge patch drops a blank before any rule sees it, and leaves only this trace.
    - expression: >-
        !object.spec.?tenants.orValue([]).exists(it, has(it.limits) && size(it.limits) == 0 && it.name in variables.limitedBefore)
      message: a tenant's limits are blank; for no limits, leave `limits` out
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: penstock-blank-limits
  labels: {{- include "penstock.labels" . | nindent 4 }}
spec:
  policyName: penstock-blank-limits
  validationActions: [Deny]
{{- end }}
