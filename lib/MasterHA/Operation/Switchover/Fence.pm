package MasterHA::Operation::Switchover::Fence;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Error qw(attempt error_text);
use MasterHA::Fence::File;
use MasterHA::Fence::Stopped qw(end_old_lease);
use MasterHA::Node::Clock    qw(wait_until);

# How the two masters will start from now on. A switchover needs no SSH, so nothing here fails one.

# Nobody watches the new master while we wait for a second login.
use constant SECOND_LOGIN_SECONDS => 1;

# The logins run beside the steps that follow. Nobody needs the new master's answer, but its host loads that code now.
sub log_in ($self) {
    my $new = $self->new_master;
    attempt { $self->cluster->host( $self->old_master->config )->open };
    attempt { $self->cluster->host( $new->config )->ask( check_fence => { $self->_file($new)->arguments } ) };
    return;
}

# Before the block, so that no restart from then on makes two writers.
sub close_old_master ($self) {
    my ( $old, $why ) = ( $self->old_master );
    return if !$old->config->fence;
    my $error = attempt { $why = $self->_file($old)->keep_as_replica };
    $why = error_text($error) if $error;

    # A manager that was lost has left its lease, which would stop the server once the replicas have moved.
    attempt { $self->cluster->host( $old->config )->ask( lease => { name => $old->config->id, do => 'dismiss' } ) }
    if !$error;
    return if !defined $why;
    my $text = $old->label . " may restart writable. Add read_only=1 to its option file. The fence failed: $why";
    $self->log->warning($text);
    return $self->journal->note( fence_warning => $text );
}

sub has_closed_old_master ($self) {
    return $self->old_master->config->fence && !defined $self->journal->get('fence_warning');
}

# SSH may be back by now. If it is not, only the daemon or an operator can continue the server.
sub end_lease_if_left ($self) {
    return if !defined $self->journal->get('fence_warning');
    my ( $cluster, $config ) = ( $self->cluster, $self->old_master->config );
    attempt {
        my $login = $cluster->host($config)->ask('hello');
        return if !wait_until( SECOND_LOGIN_SECONDS, sub () { $login->is_ready } );
        $login->result;
        end_old_lease( $cluster, $config, time - $self->journal->get('started_at') - 1 );
    };
    return;
}

# For the one that is the master in the end.
sub lift ( $self, $member ) {
    my $error = attempt { $self->_file($member)->lift };
    return if !$error || !$member->config->fence;
    return $self->log->warning(
        $member->label . ': if it has a fence file, it restarts read-only: ' . error_text($error) );
}

sub _file ( $self, $member ) {
    return MasterHA::Fence::File->new(
        cluster  => $self->cluster,
        config   => $member->config,
        snapshot => $member->snapshot->is_alive ? $member->snapshot : undef
    );
}

1;
