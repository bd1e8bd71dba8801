package MasterHA::Host::SshOptions;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util       qw(any max);
use POSIX            qw(ceil);
use Text::ParseWords qw(shellwords);

use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(login_options option_words sets_option faster_cipher faster_key_exchange);

# Everything of a login but the host and the command. ssh takes the first value given, so the user's come first.
sub login_options ( $config, $host_key_policy = 'accept-new' ) {
    my $seconds = max( 1, ceil( $config->ssh_connection_timeout ) );
    my @ours    = (
        'BatchMode=yes',           "StrictHostKeyChecking=$host_key_policy",
        "ConnectTimeout=$seconds", "ServerAliveInterval=$seconds",
        'ServerAliveCountMax=3',   'LogLevel=ERROR',                           # no banners among the error messages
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

sub sets_option ( $name, @words ) {
    return any { /\A(?:-o)?\s*\Q$name\E[\s=]/i } @words;
}

# Takes what `ssh -G` prints. Rescued events pass through two sessions, and AES-GCM costs least where the CPU helps it.
# The site's list gains and loses nothing.
sub faster_cipher ($effective_config) {
    my @ciphers = map  { split /,/ } $effective_config =~ /^ciphers (chacha20\S+)/m;
    my @fast    = grep { /-gcm\b/ } @ciphers or return;
    return ( '-o', 'Ciphers=' . join ',', @fast, grep { !/-gcm\b/ } @ciphers );
}

# Takes the same. sntrup761 makes a login 250 ms slower than curve25519, so it goes behind that.
# The site's list gains and loses nothing, and a server that insists on sntrup761 still gets it.
sub faster_key_exchange ($effective_config) {
    my ($list) = $effective_config =~ /^kexalgorithms (\S+)/m or return;
    my ( $before, $curve, $after ) = $list =~ /\A(.*?)\b((?:curve25519[^,]*,?)+)(.*)/ or return;
    my @slow = grep { /\Asntrup/ } split /,/, $before or return;
    my @fast = grep { !/\Asntrup/ } split( /,/, $before ), split /,/, $curve;
    return ( '-o', 'KexAlgorithms=' . join ',', @fast, @slow, split /,/, $after );
}

1;
