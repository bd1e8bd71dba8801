package MasterHA::Command::Rejoin;
use MasterHA::Class;
extends 'MasterHA::Command';

use MasterHA::Cluster;
use MasterHA::Error                   qw(fail);
use MasterHA::Operation::ChooseMaster qw(find_server);
use MasterHA::Operation::Rejoin;
use MasterHA::Operation::Rejoin::DryRun;
use MasterHA::Operation::Rejoin::Prepare;

# masterha_rejoin

sub flags ($self) {
    return { $self->config_flags, 'host=s' => undef, 'port=i' => undef };
}

sub new_flags     ($self) { return { dry_run => 0 } }
sub unknown_flags ($self) { return 'refuse' }
sub logs_to_file  ($self) { return $self->flag_given('log_output') && !$self->flag('dry_run') }

sub run ($self) {
    $self->usage_error('--host=HOST is required.') if !defined $self->flag('host');
    my $config = MasterHA::Operation::Rejoin::Prepare->with_removed( $self->config, $self->log );
    my $rejoin =
        ( $self->flag('dry_run') ? 'MasterHA::Operation::Rejoin::DryRun' : 'MasterHA::Operation::Rejoin' )->new(
        cluster => MasterHA::Cluster->new( config => $config, log => $self->log ),
        config  => find_server( $config, map { $self->flag($_) } qw(host port) ),
        );
    $self->on_stop_signal(
        sub ($name) {
            $rejoin->guard->signal($name);
            fail( "Got signal $name, so stopping. Run the same command again to go on", kind => 'signal' );
        }
    );
    return $self->_rejoin($rejoin) if !$self->flag('dry_run');
    print $rejoin->text;
    return 0;
}

sub _rejoin ( $self, $rejoin ) {
    my ( $code, $server ) = ( $rejoin->run, $rejoin->config );
    $rejoin->cluster->announce( rejoin_completed => server => $server, text => $server->label . ' has rejoined.' )
        if !$code;
    return $code;
}

1;
