package MasterHA::Command::CheckSsh;
use MasterHA::Class;
extends 'MasterHA::Command';

use MasterHA::Check::Ssh;
use MasterHA::Host;

use constant CHECK_FAILED => 255;

sub flags        ($self) { return { 'conf=s' => undef, 'global_conf=s' => undef } }
sub logs_to_file ($self) { return 0 }

sub run ($self) {
    my @hosts    = map { MasterHA::Host->new( config => $_ ) } $self->config->servers;
    my @failures = MasterHA::Check::Ssh->new( hosts => \@hosts, log => $self->log )->run;
    $_->close for @hosts;
    if ( !@failures ) {
        $self->log->info('All SSH connection tests passed successfully.');
        return 0;
    }

    $self->log->error( $_->{message} ) for @failures;
    $self->log->info(
        'The manager can log in everywhere, which is all that a failover needs unless your hooks need more.')
        if !grep { !$_->{from} } @failures;
    print {*STDERR} "SSH Configuration Check Failed!\n";
    return CHECK_FAILED;
}

1;
