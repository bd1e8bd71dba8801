package MasterHA::Host::SshOptions;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util       qw(max);
use POSIX            qw(ceil);
use Text::ParseWords qw(shellwords);

use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(login_options option_words faster_cipher);

# Everything of a login but the host and the command. ssh takes the first value given, so the user's come first.
sub login_options ($config) {
    my $seconds = max( 1, ceil( $config->ssh_connection_timeout ) );
    my @ours    = (
        'BatchMode=yes',           'StrictHostKeyChecking=accept-new',
        "ConnectTimeout=$seconds", "ServerAliveInterval=$seconds",
        'ServerAliveCountMax=3',   'LogLevel=ERROR',                     # no banners among the error messages
        'ControlMaster=no',        'ControlPath=none',   # a shared connection has its own time-outs and proves no login
        'ClearAllForwardings=yes', 'ForwardX11=no',
    );
    return (
        option_words( $config->ssh_options ),
        ( map { ( '-o', $_ ) } @ours ),
        '-T', '-p', $config->ssh_port, '-l', $config->ssh_user
    );
}

# Splits as a shell would, and expands nothing.
sub option_words ($text) {
    return if ( $text // '' ) !~ /\S/;
    my @words = shellwords($text) or fail("The SSH options have an unmatched quote: $text");
    return @words;
}

# Takes what `ssh -G` prints. Rescued events pass through two sessions, and AES-GCM costs least where the CPU helps it.
# The site's list gains and loses nothing.
sub faster_cipher ($effective_config) {
    my @ciphers = map  { split /,/ } $effective_config =~ /^ciphers (chacha20\S+)/m;
    my @fast    = grep { /-gcm\b/ } @ciphers or return;
    return ( '-o', 'Ciphers=' . join ',', @fast, grep { !/-gcm\b/ } @ciphers );
}

1;
