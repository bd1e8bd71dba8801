package MasterHA::Daemon::Healer::Replica;
use MasterHA::Class;

use List::Util      qw(any);
use MasterHA::Error qw(attempt error_text);

# A replica that was left behind still points at the old master, which may come back with commits that the new one lacks.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1 );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );

# Returns { text, is_alarming }, or undef. The applier goes on: what it has received, it keeps.
sub keep_from_old_master ($self) {
    my ( $cluster, $id ) = ( $self->cluster, $self->config->id );
    $cluster->survey;
    my $entry = $cluster->retired->{$id};
    return undef if !$entry || $entry->{operation} ne 'failover';
    my ($channel) = grep { $_->receiver_runs && $self->_leads_to_old_master( $_, $entry ) }
        @{ $cluster->last_survey->snapshot($id)->channels };
    return undef if !$channel;

    my $error = attempt { $cluster->server( $self->config )->replication( $channel->name )->stop_receiver };
    my $text =
        $error ? 'It still follows the old master, and its IO thread could not be stopped: ' . error_text($error) . '.'
        : $channel->is_receiving
        ? 'It had connected to the old master again, so its IO thread was stopped. It may hold writes that the master lacks.'
        : 'It still pointed at the old master, so its IO thread was stopped.';
    return { text => $text, is_alarming => $error || $channel->is_receiving };
}

# That may no longer be in the config.
sub _leads_to_old_master ( $self, $channel, $entry ) {
    my ( $cluster, $survey ) = ( $self->cluster, $self->cluster->last_survey );
    return !!0 if $survey->may_be_feeder($channel);
    my $source = $survey->source_of($channel)
        // return
        any { "$_:" . $channel->source_port eq ( $entry->{left_with} // q{} ) }
        @{ $cluster->addresses->{ $channel->source_host } // [] };
    my $its = $cluster->retired->{ $source->id };
    return $its && !$its->{was_replica};
}

1;
