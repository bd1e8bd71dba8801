package MasterHA::State::Repairs;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(first);

our @EXPORT_OK = qw(load_repairs save_repair);

# What the manager has repaired, or tried to: { at, id, label, kind, text, error }.

use constant { FILE => 'repairs.json', KEPT => 200 };

# Newest first.
sub load_repairs ($state) {
    return @{ ( $state->load(FILE) // {} )->{repairs} // [] };
}

# A repair that keeps failing has one entry, so that it pushes no other out.
sub save_repair ( $state, %repair ) {
    my $change = sub ($data) {
        my @earlier = @{ $data->{repairs} // [] };
        my $last    = first { $_->{id} eq $repair{id} && $_->{kind} eq $repair{kind} } @earlier;
        @earlier = grep { $_ != $last } @earlier if defined $repair{error} && $last && defined $last->{error};
        splice @earlier, KEPT - 1 if @earlier >= KEPT;
        return { repairs => [ { error => undef, %repair, at => time }, @earlier ] };
    };
    return $state->update( FILE, $change );
}

1;
