package MasterHA::Node::Mirror::Version;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

our @EXPORT_OK = qw(compare_versions MIRROR_FORMAT);

use constant MIRROR_FORMAT => 1;

# Each operation starts a generation and counts its writes in steps. So whatever a replaced manager still writes is
# older than the first write of the one that replaced it.
sub compare_versions ( $one, $other ) {
    return $one->{generation} <=> $other->{generation} || $one->{step} <=> $other->{step};
}

1;
