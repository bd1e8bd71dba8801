package MasterHA::Operation::Switchover::Recheck;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Decision::Switchover::Setback qw(overtaken_text);
use MasterHA::Error                         qw(fail);
use MasterHA::Server::Survey                qw(glance_at glance_with_binlog);
use Types::Standard                         qw(HashRef);

# This process can be frozen anywhere, for any time, and a change by hand takes no lock. So before each step that
# sends clients anywhere or drops a channel, the servers must still stand as the journal says.

# By id: replicas that did not answer. They fail later, alone, and must not lengthen the block again and again.
has _is_silent => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub before_block ($self) {
    $self->_require_unchanged;
    return $self->members->hold( $self->old_master, $self->new_master );
}

# A backup may have begun since the checks. It would keep the new master from dropping its channel.
sub require_no_backup ($self) {
    my $new = $self->new_master;
    my ($lock) = $new->server->blockers->instance_locks( may_try_ddl => 1 )
        or return;
    fail( $new->label . " has come under $lock->{text}" );
}

# An old master that someone has reopened stays the master. For a rerun, Promotion has settled that.
sub before_opening ($self) {
    my $old  = $self->old_master;
    my $seen = $self->_require_unchanged( $old->server );
    $self->members->hold( $self->new_master );
    return if $self->journal->is_resumed || !$seen->{ $old->id };
    $self->members->hold($old);
    fail( $old->label . ': someone has made it writable again' ) if $seen->{ $old->id }->is_writable;
    my @end = $seen->{ $old->id }->binlog_position // ();
    return if !( $old->binlog->has_own_writes_since( $self->members->commit->{tail_end}, @end ) // 1 );
    fail( $old->label . ' has logged a transaction although it is read-only' );
}

sub before_undo ($self) {
    %{ $self->_is_silent } = ();
    $self->_require_unchanged;
    return;
}

# From here on, a replica that someone has changed is left alone, and stops nothing else.
sub after_opening ($self) {
    my $new = $self->new_master;
    my ($seen) = glance_at( $new->server ) or return;
    $self->_give_way( $new->label . ' is no longer writable' ) if !$seen->is_writable;
    return $self->members->hold($new);
}

# Returns what it has seen, by id.
sub _require_unchanged ( $self, $with_binlog = undef ) {
    my $members = $self->members;
    my @servers = map { $_->server } grep { !$self->_is_silent->{ $_->id } } $members->everyone;
    my %seen    = map { $_->id => $_ } glance_with_binlog( $with_binlog, @servers );
    $self->_is_silent->{ $_->id } = 1 for grep { !$seen{ $_->id } } $members->followers;
    $members->guard->check;
    my @changes = $members->contradictions( @seen{ sort keys %seen } );
    return @changes ? $self->_give_way(@changes) : \%seen;
}

sub _give_way ( $self, @changes ) {
    fail( overtaken_text( $self->journal->path, @changes ), kind => 'stale' );
}

1;
